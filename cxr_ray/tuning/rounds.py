"""One round of a search: selecting for each trial, and training each selection only once."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from cxr_ray.cluster.calls import serve_in_worker
from cxr_ray.cluster.jobs import JobOutcome
from cxr_ray.cluster.placement import Placement
from cxr_ray.cluster.trials import TrialRunner
from cxr_ray.errors import InputError
from cxr_ray.stages.context import Context
from cxr_ray.study.storage import key_of
from cxr_ray.tuning.ledger import FAILED, FINISHED, PROBE, RUNNING, STOPPED, Attempt, Ledger
from cxr_ray.tuning.plan import FOLDS, Plan, Settings, stock_key
from cxr_ray.tuning.workers import Selector, Shared, fine_tune, probe

Job = dict[str, Any]
PROBE_MEMORY = 0.5e9  # and its copies of the embeddings
TRIALS_TO_GROW_FOR = 8  # at once: more would learn too little from each other
BYTES_PER_IMAGE = 3 * 4096


@dataclass
class Round:
    context: Context
    plan: Plan
    ledger: Ledger
    stage: str
    on_end: Callable[[Attempt], None]
    _stack: ExitStack = field(default_factory=ExitStack)
    _first: dict[str | None, Attempt] = field(default_factory=dict)  # by work
    _waiting: list[Attempt] = field(default_factory=list)  # for the first with their work
    _earlier: float = 0
    _started: float | None = None

    @property
    def clock(self) -> float:
        return self._earlier + (time.monotonic() - self._started if self._started else 0)

    @property
    def _folds(self) -> int:
        return FOLDS if self.stage == PROBE else 1

    def run(
        self, trials: Iterable[tuple[int, Settings]], most: int, first_rung: int | None = None
    ) -> None:
        """Trials that the ledger has as ended are only passed on."""
        self._earlier = max((attempt.clock for attempt in self.ledger.of(self.stage)), default=0)
        work = probe if self.stage == PROBE else fine_tune
        with self._stack:
            jobs = self._jobs(trials)
            if first := next(jobs, None):
                terminal = self.context.terminal
                TrialRunner(
                    cluster=self.context.cluster,
                    work=work,
                    shared=Shared(self.plan, self.ledger.files),
                    place=lambda: self._placement(most),
                    on_progress=lambda _, progress: terminal.device("Training", progress.hardware),
                    on_end=self._ended,
                    first_rung=first_rung,
                ).run(chain([first], jobs))

    def _placement(self, trials: int) -> Placement:
        cluster = self.context.cluster
        if self.stage != PROBE:
            return cluster.place_training(trials, self.plan.demand, TRIALS_TO_GROW_FOR)
        memory = PROBE_MEMORY + BYTES_PER_IMAGE * len(self.plan.cohort)
        return cluster.place(trials, memory, use_gpu=False)

    @cached_property
    def _select(self) -> Callable[[Settings, int], np.ndarray]:
        selector = self._stack.enter_context(
            serve_in_worker(self.context.cluster, Selector, self.plan)
        )
        self._started = time.monotonic()
        return selector

    def _jobs(self, trials: Iterable[tuple[int, Settings]]) -> Iterator[Job]:
        for trial, settings in trials:
            if (earlier := self.ledger.get(self.stage, trial)) and earlier.state != RUNNING:
                if self._first.setdefault(earlier.work, earlier) is earlier:
                    earlier.same_as = None  # the one that it repeated may be no finalist now
                self.on_end(earlier)
                continue
            attempt = Attempt(stage=self.stage, trial=trial, settings=settings)
            try:
                selected_FN = self._select(settings, self._folds)
            except InputError as error:
                self._end(attempt, FAILED, None, str(error))
                continue
            study = self.plan.study(settings)
            trained = None if self.stage == PROBE else study.train.model_dump()
            attempt.work = key_of(selected_FN, stock_key(study), trained)
            attempt.kept = float(selected_FN.sum(axis=1).mean())
            first = self._first.setdefault(attempt.work, attempt)
            attempt.same_as = None if first is attempt else first.trial
            self.ledger.record(attempt)
            if first is attempt:
                self.ledger.files.write_array(f"{attempt.work}.npy", selected_FN)
                job = {"trial": trial, "settings": settings, "cost": self._cost(attempt)}
                yield job | {"selection": f"{attempt.work}.npy"}
            elif first.state == RUNNING:
                self._waiting.append(attempt)
            else:
                self._end(attempt, first.state, first.auroc, first.error)

    def _cost(self, attempt: Attempt) -> float:
        offered = np.mean([(self.plan.folds_N != fold).sum() for fold in range(self._folds)])
        return self.plan.tune.image_cost * (attempt.kept or 0) / float(offered)

    def _ended(self, job: Job, outcome: JobOutcome) -> None:
        attempt = self.ledger.get(self.stage, job["trial"])
        assert attempt
        state = FAILED if outcome.error else STOPPED if outcome.stopped else FINISHED
        auroc = None if outcome.value is None else outcome.value + job["cost"] * outcome.stopped
        for same in [attempt, *(other for other in self._waiting if other.work == attempt.work)]:
            self._end(same, state, auroc, outcome.error)
        self.ledger.files.delete(job["selection"])

    def _end(self, attempt: Attempt, state: str, auroc: float | None, error: str | None) -> None:
        attempt.state, attempt.auroc, attempt.error, attempt.clock = state, auroc, error, self.clock
        attempt.objective = None if auroc is None else auroc - self._cost(attempt)
        self.ledger.record(attempt)
        self.on_end(attempt)
