"""The grid of runs, as Tune trials on reused actors. Tune only schedules them."""

import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ray import tune

from cxr_ray.cluster.calls import describe
from cxr_ray.cluster.placement import Placement
from cxr_ray.cluster.start import environment

Shared = TypeVar("Shared")
Work = Callable[[Shared, int, int, Callable[[float], None]], None]
SECONDS_BETWEEN_REPORTS = 2
RETRIES = 2
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def run_grid(
    work: Work[Shared],
    shared: Shared,
    numbers: Sequence[int],
    placement: Placement,
    on_progress: Callable[[int, float], None],
) -> dict[int, str]:
    """Call `work(shared, number, threads, report)` for each number. Returns why any failed."""

    def trial(config: dict[str, int], shared: Shared) -> None:
        reported = time.monotonic()

        def report(share_done: float) -> None:
            nonlocal reported
            if time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
                tune.report({"share_done": share_done})
                reported = time.monotonic()

        work(shared, config["number"], placement.threads, report)
        tune.report({"share_done": 1.0})

    for name in ("ray.tune", "ray.air", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    resources: dict[str, float] = {"cpu": placement.threads, "gpu": placement.gpus}
    with tempfile.TemporaryDirectory(prefix="cxr-ray-") as scratch, environment(TUNE_SETTINGS):
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(trial, shared=shared), resources),
            param_space={"number": tune.grid_search(list(numbers))},
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=placement.workers),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_Progress(on_progress)],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
            ),
        ).fit()
        return {
            result.config["number"]: describe(result.error)
            for result in results  # type: ignore[attr-defined]
            if result.error and result.config
        }


class _Progress(tune.Callback):
    def __init__(self, on_progress: Callable[[int, float], None]) -> None:
        self._on_progress = on_progress

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._on_progress(trial.config["number"], result["share_done"])

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its settings for a restore that we never ask for
