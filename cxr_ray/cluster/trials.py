"""Tune, set up as a quiet scheduler of trials on reused actors. We keep what they find."""

import logging
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.tune.execution.tune_controller import TuneController

from cxr_ray.cluster.calls import RETRIES
from cxr_ray.cluster.cluster import Cluster
from cxr_ray.cluster.placement import Placement
from cxr_ray.cluster.start import environment
from cxr_ray.cluster.waiting import Wait

DRIVER_MEMORY = 1e9
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class Unsaved:
    """Tune pickles its settings for a restore that we never ask for."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Watch(Unsaved, tune.Callback):
    """Tune alone would wait for ever for a cluster that has lost its nodes."""

    def __init__(self, wait: Wait, teams: bool) -> None:
        self._wait, self._teams, self._waiting = wait, teams, False

    def on_trial_result(self, *arguments: Any, **info: Any) -> None:
        self._wait.restart()

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        states, waited = {trial.status for trial in trials}, self._waiting
        # The trial of a team runs even while its workers wait.
        self._waiting = self._teams or ("PENDING" in states and "RUNNING" not in states)
        if not (waited and self._waiting):
            self._wait.restart()
        self._wait.go_on()


def fit_trials(
    cluster: Cluster,
    trial: Callable[..., None],
    shared: Any,
    placement: Placement,
    callback: tune.Callback,
    space: dict[str, Any] | None = None,
    **search: Any,
) -> tune.ResultGrid:
    """Run `trial(config, shared)` for each config of the space, or of the `search` settings."""
    for name in ("ray.tune", "ray.air", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    resources: dict[str, float] = {"cpu": placement.threads, "gpu": placement.gpus}
    if placement.workers > 1:  # the trial then only drives Ray Train, which asks for the workers
        resources = {"memory": DRIVER_MEMORY, "cpu": 0}
    pending = {"TUNE_MAX_PENDING_TRIALS_PG": str(placement.at_once)}  # for an autoscaler to see
    with (
        tempfile.TemporaryDirectory(prefix="cxr-ray-") as scratch,
        environment(TUNE_SETTINGS | pending),
        # Tune would copy the AWS keys into its actors' settings, which Ray stores and shows.
        patch("ray.tune.execution.class_cache.ENV_VARS_TO_PROPAGATE", ()),
        _released(),
    ):
        return tune.Tuner(
            tune.with_resources(tune.with_parameters(trial, shared=shared), resources),
            param_space=space,
            tune_config=tune.TuneConfig(
                reuse_actors=True, max_concurrent_trials=placement.at_once, **search
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[callback, _Watch(cluster.wait_for(placement), placement.workers > 1)],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
            ),
        ).fit()


@contextmanager
def _released() -> Iterator[None]:
    """Interrupted, Tune leaves its actors on their CPUs, and the next study would wait for ever."""
    try:
        yield
    except BaseException as error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if isinstance(controller := frame.f_locals.get("runner"), TuneController):
                controller._actor_manager.cleanup()
                break
        raise
