"""A search's trials in an Optuna study, whose journal lets an interrupted search go on."""

import math
from dataclasses import asdict, dataclass
from itertools import islice, product
from typing import Any

import numpy as np
import optuna
from optuna import distributions, samplers
from optuna.storages.journal import BaseJournalBackend, JournalStorage

from cxr_ray.storage.folder import Folder
from cxr_ray.study.search_space import SearchRange, SearchSpace, grid_values
from cxr_ray.study.settings import MAX_TRIALS, TuneSettings

PROBE, FINE_TUNE = "probe", "finetune"  # the rounds
RUNNING, FINISHED, STOPPED, FAILED = "running", "finished", "stopped", "failed"
DEFAULT_TRIALS = 50
PROBE_VERSION = 2  # Only the figures of probes with the same version can be compared.


@dataclass(kw_only=True)
class TrialRecord:
    """One trial in one round."""

    stage: str  # the round
    trial: int
    settings: dict[str, Any]
    state: str = RUNNING
    work: str | None = None  # a hash of what is trained. Trials that share it share their result.
    same_as: int | None = None  # the first trial with the same work
    kept: float | None = None  # the number of training images in an average fold
    auroc: float | None = None
    objective: float | None = None
    error: str | None = None
    probe_version: int = 1  # Before 0.5.0, a probe read the pooled embedding.
    clock: float = 0.0  # how many seconds the round had run when this trial ended, across restarts


class SearchJournal:
    """`first_round` is the round in which Optuna suggests settings and learns from them."""

    def __init__(
        self, files: Folder, space: SearchSpace, tune: TuneSettings, seed: int, first_round: str
    ) -> None:
        self.files = files
        self._tune = tune
        self._seed = seed
        self._first_round = first_round
        self._space = dict(sorted(space.items()))  # The order in the study file must not matter.
        self.max_trials = tune.trials or (MAX_TRIALS if tune.minutes else DEFAULT_TRIALS)
        self._grid_sampler = None
        if tune.search == "grid":
            choices = {name: grid_values(values) for name, values in self._space.items()}
            self._space = dict(choices)
            self._grid = {name: range(len(values)) for name, values in choices.items()}
            points = math.prod(map(len, self._grid.values()))
            self.max_trials = min(tune.trials or MAX_TRIALS, points)
            if points <= MAX_TRIALS:  # Optuna lists all the points. A larger grid is sampled.
                self._grid_sampler = _GridSampler(self._grid, seed % 2**32)
        self._distributions = {name: _distribution(values) for name, values in self._space.items()}
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._backend = _FolderBackend(files / "journal")
        storage = JournalStorage(self._backend)
        self._study = optuna.create_study(
            storage=storage, study_name="search", direction="maximize", load_if_exists=True
        )
        records = (TrialRecord(**values) for values in self._study.user_attrs.values())
        self.records = {(record.stage, record.trial): record for record in records}

    def suggest(self, number: int) -> dict[str, Any]:
        """Suggest settings. Each trial has its own seed, or a resumed search would repeat."""
        seed = int(np.random.default_rng([self._seed, number]).integers(2**31))
        sampler = samplers.TPESampler if self._tune.search == "optuna" else samplers.RandomSampler
        self._study.sampler = self._grid_sampler or sampler(seed=seed)
        parameters = self._study.ask(self._distributions).params
        return {name: _to_setting(parameters[name], values) for name, values in self._space.items()}

    def save(self, record: TrialRecord) -> None:
        self.records[record.stage, record.trial] = record
        self._study.set_user_attr(f"{record.stage}-{record.trial}", asdict(record))
        if record.stage == self._first_round and record.objective is not None:
            self._study.tell(record.trial, record.objective, skip_if_finished=True)
        self._backend.save()

    def import_records(self, records: list[TrialRecord]) -> None:
        """Take over the trials of a search that an older version began, in their order."""
        tried: list[dict[str, Any]] = []
        for record in records:
            if record.stage == self._first_round:
                if record.trial != len(tried):
                    continue  # An earlier trial's record is lost, so the numbers would differ.
                parameters = {
                    name: _to_parameter(record.settings[name], values)
                    for name, values in self._space.items()
                }
                tried.append(parameters)
                self._study.enqueue_trial(parameters)
                self._study.ask(self._distributions)
            self.save(record)
        if tried and self._grid_sampler:  # That version went through the grid in another order.
            done = {tuple(parameters.values()) for parameters in tried}
            untried = (point for point in product(*self._grid.values()) if point not in done)
            for point in islice(untried, self.max_trials):
                self._study.enqueue_trial(dict(zip(self._grid, point, strict=True)))
            self._backend.save()


def best_first(records: list[TrialRecord]) -> list[TrialRecord]:
    """The finished trials by objective, without repeats. The earlier trial wins a tie."""
    finished = [record for record in records if record.state == FINISHED and record.same_as is None]
    return sorted(finished, key=lambda record: (-(record.objective or 0), record.trial))


class _FolderBackend(BaseJournalBackend):
    """Optuna's own backend appends to one file, which S3 cannot do. This writes a file per save."""

    def __init__(self, files: Folder) -> None:
        self._files = files
        self._logs: list[dict[str, Any]] = []
        while saved := files.read_manifest(f"{len(self._logs):09}.json"):
            self._logs += saved["logs"]
        self._saved_count = len(self._logs)
        for name in files.names():  # Delete a damaged file and all later ones, which build on it.
            if name > f"{self._saved_count:09}":
                files.delete(name)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._logs += logs

    def save(self) -> None:
        if unsaved := self._logs[self._saved_count :]:
            self._files.commit(f"{self._saved_count:09}.json", {}, logs=unsaved)
            self._saved_count = len(self._logs)


class _GridSampler(samplers.GridSampler):
    def after_trial(self, *arguments: Any) -> None:
        """Do nothing. Optuna would stop the study here, which fails outside `Study.optimize`."""


def _distribution(values: list[Any] | SearchRange) -> distributions.BaseDistribution:
    """Optuna picks a choice's index, since the choice itself may be a mapping."""
    if isinstance(values, list):
        return distributions.CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int):
        return distributions.IntDistribution(values.low, values.high, log=values.log)
    return distributions.FloatDistribution(values.low, values.high, log=values.log)


def _to_parameter(setting: Any, values: list[Any] | SearchRange) -> Any:
    return values.index(setting) if isinstance(values, list) else setting


def _to_setting(parameter: Any, values: list[Any] | SearchRange) -> Any:
    """A float is rounded to what a person would write in a study file."""
    if isinstance(values, list):
        return values[parameter]
    if isinstance(parameter, int):
        return parameter
    return min(max(float(f"{parameter:.4g}"), values.low), values.high)
