"""One training run over several workers, through Ray Train."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import ray.train
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue

from cxr_ray.cluster.connection import temporary_environment
from cxr_ray.cluster.placement import Placement

Report = Callable[[Any], None]
TRAIN_SETTINGS = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5", "RAY_TRAIN_METRICS_ENABLED": "0"}


def run_distributed(work: Callable[[Report], Any], placement: Placement, report: Report) -> None:
    """Call `work(report)` on each worker of a process group. Only rank 0's reports are kept."""
    # Ray Train's own reports would make the workers wait for each other and for its controller.
    reports = Queue(actor_options={"num_cpus": 0})
    scaling = ray.train.ScalingConfig(
        num_workers=placement.workers,
        use_gpu=placement.gpus > 0,
        resources_per_worker={"CPU": placement.threads, "GPU": placement.gpus},
    )
    # NCCL refuses two workers on one GPU.
    backend = "nccl" if placement.device == "cuda" and placement.gpus == 1 else "gloo"
    with (
        tempfile.TemporaryDirectory(prefix="cxr-ray-") as scratch,
        temporary_environment(TRAIN_SETTINGS),
    ):
        trainer = TorchTrainer(
            _run_worker,
            train_loop_config={"work": work, "reports": reports},
            torch_config=TorchConfig(backend=backend),
            scaling_config=scaling,
            run_config=ray.train.RunConfig(storage_path=scratch),
        )
        try:
            fitting = ThreadPoolExecutor(1).submit(trainer.fit)
            while not fitting.done() or not reports.empty():
                with suppress(Empty):
                    report(reports.get(timeout=0.5))
            fitting.result()
        except ray.train.WorkerGroupError as error:
            raise next(iter(error.worker_failures.values())) from error
        finally:
            reports.shutdown(force=True)


def _run_worker(config: dict[str, Any]) -> None:
    if ray.train.get_context().get_world_rank() == 0:
        config["work"](partial(config["reports"].put, block=False))
    else:
        config["work"](lambda progress: None)
