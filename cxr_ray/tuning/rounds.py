"""One round of a search. It selects images for each trial, and trains equal trials only once."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain

import numpy as np

from cxr_ray.cluster.calls import serve_in_worker
from cxr_ray.cluster.jobs import JobOutcome
from cxr_ray.cluster.placement import Placement
from cxr_ray.cluster.trials import TrialRunner
from cxr_ray.errors import InputError
from cxr_ray.stages.runner import Context
from cxr_ray.stages.training.runs import BASE_MEMORY, PROBE_MEMORY
from cxr_ray.storage.hashing import hash_values
from cxr_ray.storage.tables import to_npy
from cxr_ray.tuning import workers
from cxr_ray.tuning.journal import (
    FAILED,
    FINISHED,
    PROBE,
    PROBE_VERSION,
    RUNNING,
    STOPPED,
    SearchJournal,
    TrialRecord,
)
from cxr_ray.tuning.plan import FOLDS, SearchPlan, Settings, variant_key

# An autoscaler is asked for at most this many trials at once, since trials that run together cannot
# learn from each other's results.
MAX_PARALLEL_TRIALS = 8


class SearchRound:
    def __init__(
        self, context: Context, plan: SearchPlan, journal: SearchJournal, name: str
    ) -> None:
        self.name = name
        self.ended: list[TrialRecord] = []
        self.on_end: Callable[[], None] = lambda: None
        self._context = context
        self._plan = plan
        self._journal = journal
        self._folds = FOLDS if name == PROBE else 1
        self._first_with_work: dict[str | None, TrialRecord] = {}
        self._repeats: list[TrialRecord] = []  # Each waits for the result of an identical trial.
        own_records = [record for record in journal.records.values() if record.stage == name]
        self._earlier_seconds = max((record.clock for record in own_records), default=0)
        self._started: float | None = None

    def seconds(self) -> float:
        """The time that this round has taken, in this command and in earlier ones."""
        return self._earlier_seconds + (time.monotonic() - self._started if self._started else 0)

    def run(
        self, trials: Iterable[tuple[int, Settings]], max_trials: int, first_rung: int | None = None
    ) -> None:
        """Run the trials that have not ended yet. `trials` is read lazily, one trial at a time."""
        cluster = self._context.cluster
        terminal = self._context.terminal

        def place() -> Placement:
            if self.name != PROBE:
                return cluster.place_training(
                    max_trials, self._plan.largest_demand, MAX_PARALLEL_TRIALS
                )
            return cluster.place(max_trials, BASE_MEMORY + PROBE_MEMORY, use_gpu=False)

        runner = TrialRunner(
            cluster,
            work=workers.probe if self.name == PROBE else workers.fine_tune,
            shared=self._plan,
            place=place,
            on_progress=lambda job, progress: terminal.note_device("Training", progress.hardware),
            on_end=self._on_job_end,
            first_rung=first_rung,
        )
        with ExitStack() as stack:
            jobs = self._jobs(trials, stack)
            if first_job := next(jobs, None):  # A round that has ended already starts no Ray.
                runner.run(chain([first_job], jobs))

    def _jobs(
        self, trials: Iterable[tuple[int, Settings]], stack: ExitStack
    ) -> Iterator[workers.TrialJob]:
        select = None
        for number, settings in trials:
            earlier = self._journal.records.get((self.name, number))
            if earlier and earlier.state != RUNNING:
                if self._first_with_work.setdefault(earlier.work, earlier) is earlier:
                    # The trial that it repeated may no longer be a finalist.
                    earlier.same_as = None
                self.ended.append(earlier)
                self.on_end()
                continue
            if not select:
                self._context.folder.has_worked = True
                selector = serve_in_worker(
                    self._context.cluster, workers.select_for_trial, self._plan
                )
                select = stack.enter_context(selector)
                self._started = time.monotonic()
            record = TrialRecord(
                stage=self.name, trial=number, settings=settings, probe_version=PROBE_VERSION
            )
            try:
                selected_FN = select(settings, self._folds)
            except InputError as error:
                self._end(record, FAILED, None, str(error))
                continue
            if job := self._job_unless_repeat(record, selected_FN):
                yield job

    def _job_unless_repeat(
        self, record: TrialRecord, selected_FN: np.ndarray
    ) -> workers.TrialJob | None:
        study = self._plan.study(record.settings)
        how_trained = PROBE_VERSION if self.name == PROBE else study.train.model_dump()
        record.work = hash_values(selected_FN, variant_key(study), how_trained)
        record.kept = float(selected_FN.sum(axis=1).mean())
        first = self._first_with_work.setdefault(record.work, record)
        record.same_as = None if first is record else first.trial
        self._journal.save(record)
        if first is record:
            file = f"{record.work}.npy"
            self._journal.files.write(file, to_npy(selected_FN))
            return workers.TrialJob(
                record.trial, record.settings, self._cost(record), self._journal.files, file
            )
        if first.state == RUNNING:
            self._repeats.append(record)
        else:
            self._end(record, first.state, first.auroc, first.error)
        return None

    def _cost(self, record: TrialRecord) -> float:
        """`tune.image_cost` times the share of the training images that the trial selects."""
        available = np.mean([(self._plan.folds_N != fold).sum() for fold in range(self._folds)])
        return self._plan.tune.image_cost * (record.kept or 0) / float(available)

    def _on_job_end(self, job: workers.TrialJob, outcome: JobOutcome) -> None:
        record = self._journal.records[self.name, job.trial]
        state = FAILED if outcome.error else FINISHED
        auroc = outcome.value
        if outcome.stopped and auroc is not None:  # It last reported its objective, not its AUROC.
            state = STOPPED
            auroc = auroc + job.cost
        for same in [record, *(other for other in self._repeats if other.work == record.work)]:
            self._end(same, state, auroc, outcome.error)
        job.folder.delete(job.selection_file)

    def _end(self, record: TrialRecord, state: str, auroc: float | None, error: str | None) -> None:
        record.state = state
        record.auroc = auroc
        record.objective = None if auroc is None else auroc - self._cost(record)
        record.error = error
        record.clock = self.seconds()
        self._journal.save(record)
        self.ended.append(record)
        self.on_end()
