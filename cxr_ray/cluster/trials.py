"""Running jobs as Tune trials on reused actors. Tune stores none of our data."""

import logging
import signal
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from cxr_ray.cluster import ray_internals
from cxr_ray.cluster.cluster import Cluster
from cxr_ray.cluster.connection import temporary_environment
from cxr_ray.cluster.failures import RetryBudget, describe_error
from cxr_ray.cluster.jobs import JobOutcome, JobProgress, Work, run_job
from cxr_ray.cluster.placement import Placement, workers_per_gpu
from cxr_ray.cluster.waiting import ResourceRequest, WaitTimer

TRAIN_DRIVER_MEMORY = 1e9
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",
    "RAY_AIR_NEW_OUTPUT": "0",
}
logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Job:
    payload: Any
    furthest_share: float = 0
    retries: RetryBudget = field(default_factory=RetryBudget)


class _NotPickled:
    """Tune pickles its settings for a restore that we never ask for."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


@dataclass(eq=False)
class TrialRunner(_NotPickled, tune.Callback):
    """Calls `work(shared, job, placement, report)` for each job, and tells the driver of each end.

    The next job is taken only when a worker is free, so it can depend on those that have ended.
    """

    cluster: Cluster
    work: Work
    shared: Any  # It is sent to each node once.
    place: Callable[[], Placement]
    on_progress: Callable[[Any, JobProgress], None]
    on_end: Callable[[Any, JobOutcome], None]
    first_rung: int | None = None  # ASHA compares jobs at this percentage, and again at twice it.

    def run(self, jobs: Iterable[Any]) -> None:
        self._new_jobs = map(_Job, jobs)
        self._jobs_to_repeat: deque[_Job] = deque()
        self._running: dict[str, _Job] = {}  # by Tune's id of the trial
        self._error: BaseException | None = None
        self._is_finished = False
        while not self._is_finished:
            self._placement: Placement = self.place()
            self._timer: WaitTimer = self.cluster.wait_timer(
                ResourceRequest.for_one_job(self._placement)
            )
            self._needs_new_placement: bool = False
            with self._deferring_ctrl_c():
                self._run_tuner()
            if self._error:
                raise self._error
            self._jobs_to_repeat += self._running.values()
            self._running.clear()

    def next_config(self, trial_id: str) -> Any:
        """The next trial's config, or None to make Tune ask again later."""
        with self._deferring_errors():
            if not self.must_stop() and (job := self._next_job()):
                self._running[trial_id] = job
                return {"job": _Job(job.payload)}
            # A running job may yet fail, and need another trial.
            self._is_finished = not self._running and not self._needs_new_placement
        # While no trial runs, Tune waits ten minutes for one without asking whether to stop.
        return Searcher.FINISHED if self._is_finished or self.must_stop() else None

    def must_stop(self) -> bool:
        return self._error is not None or self._needs_new_placement

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._timer.restart()
        if progress := result.get("progress"):
            job = self._running[trial.trial_id]
            if progress.share_done > job.furthest_share:
                job.furthest_share = progress.share_done
                job.retries.record_progress()
            with self._deferring_errors():
                self.on_progress(job.payload, progress)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        result = trial.last_result
        if "traceback" in result:
            logger.info("A job failed.\n%s", result["traceback"])
        if result.get("out_of_memory") and self._lower_runs_per_gpu():
            return
        self._end(trial, result.get("outcome") or JobOutcome(result["value"], stopped=True))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        error = ray_internals.error_of_trial(trial)
        if self._running[trial.trial_id].retries.allows_retry(error):
            self._jobs_to_repeat.append(self._running.pop(trial.trial_id))
        else:
            self._end(trial, JobOutcome(error=describe_error(error)))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        """Tune alone would wait for ever for a cluster that has lost its nodes."""
        states = {trial.status for trial in trials}
        # The trial of a distributed run counts as running even while its workers wait for room.
        if self._placement.workers == 1 and ("RUNNING" in states or "PENDING" not in states):
            self._timer.restart()
        with self._deferring_errors():
            self._timer.check()

    def _next_job(self) -> _Job | None:
        if self._jobs_to_repeat:
            return self._jobs_to_repeat.popleft()
        return next(self._new_jobs, None)

    def _end(self, trial: Any, outcome: JobOutcome) -> None:
        with self._deferring_errors():
            self.on_end(self._running.pop(trial.trial_id).payload, outcome)
        self._timer.restart()

    def _lower_runs_per_gpu(self) -> bool:
        """Stop all the trials, so that fewer share each GPU. False if they share none."""
        placement = self._placement
        if not placement.gpus or placement.workers > 1:
            return False
        sharing = min(workers_per_gpu(placement.gpus), placement.jobs_at_once)
        if sharing > 1 and not self._needs_new_placement:
            self.cluster.limit_runs_per_gpu(sharing - 1)
            self._needs_new_placement = True
        return sharing > 1

    def _run_tuner(self) -> None:
        for name in ("ray.tune", "ray.air", "ray.train"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        placement = self._placement
        resources: dict[str, float] = {"cpu": placement.threads, "gpu": placement.gpus}
        if placement.workers > 1:  # The trial only drives Ray Train, which reserves the workers.
            resources = {"cpu": 0, "memory": TRAIN_DRIVER_MEMORY}
        trainable = tune.with_parameters(
            run_job, work=self.work, shared=self.shared, placement=placement
        )
        scheduler = None
        if self.first_rung:
            scheduler = ASHAScheduler("percent", "value", "max", 100, self.first_rung, 2)
        tune_config = tune.TuneConfig(
            search_alg=_JobSearcher(self),
            scheduler=scheduler,
            num_samples=-1,
            reuse_actors=True,
            max_concurrent_trials=placement.jobs_at_once,
        )
        seen_by_autoscaler = {"TUNE_MAX_PENDING_TRIALS_PG": str(placement.jobs_at_once)}
        with (
            tempfile.TemporaryDirectory(prefix="cxr-ray-") as scratch,
            temporary_environment(TUNE_SETTINGS | seen_by_autoscaler),
            ray_internals.keep_aws_keys_from_tune(),
        ):
            run_config = tune.RunConfig(
                storage_path=scratch, verbose=0, callbacks=[self], stop=_Stopper(self)
            )
            trainable = tune.with_resources(trainable, resources)
            tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()

    @contextmanager
    def _deferring_errors(self) -> Iterator[None]:
        """An error that passed through Tune would leave its actors holding their CPUs."""
        try:
            yield
        except BaseException as error:
            self._error = self._error or error

    @contextmanager
    def _deferring_ctrl_c(self) -> Iterator[None]:
        """The first Ctrl-C lets Tune release its actors, and a second one acts at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def defer(*arguments: Any) -> None:
            self._error = KeyboardInterrupt()
            signal.signal(signal.SIGINT, previous_handler)

        previous_handler = signal.signal(signal.SIGINT, defer)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous_handler)


class _JobSearcher(_NotPickled, Searcher):
    def __init__(self, runner: TrialRunner) -> None:
        super().__init__()
        self._runner = runner

    def suggest(self, trial_id: str) -> Any:
        return self._runner.next_config(trial_id)

    def on_trial_complete(self, *arguments: Any, **keywords: Any) -> None:
        """The runner hears of this as a callback, which also gets the cause of an error."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Stopper(_NotPickled, tune.Stopper):
    def __init__(self, runner: TrialRunner) -> None:
        self._runner = runner

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._runner.must_stop()
