"""A job on the worker that runs it as a Tune trial, and the messages that it sends the driver."""

import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cxr_ray.cluster.failures import describe_error
from cxr_ray.cluster.placement import Placement
from cxr_ray.errors import InputError

SECONDS_BETWEEN_REPORTS = 2
# How PyTorch, CUDA, cuBLAS and cuDNN say that a GPU's memory is full.
OUT_OF_MEMORY_TEXTS = ("out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")


class JobProgress(NamedTuple):
    share_done: float
    hardware: str
    value: float | None = None  # the objective so far, by which a search may stop the job early


class JobOutcome(NamedTuple):
    value: float | None = None
    stopped: bool = False  # A search stopped it early, so the value is of an unfinished training.
    error: str | None = None


ReportProgress = Callable[[JobProgress], None]
# It is called as `work(shared, job, placement, report)`, and may return a value.
Work = Callable[[Any, Any, Placement, ReportProgress], float | None]


def run_job(config: dict[str, Any], work: Work, shared: Any, placement: Placement) -> None:
    """Tune's trainable. An error that escapes it costs the worker, and the job is tried again."""
    from ray import tune  # It is slow to import, and work outside Tune uses the messages too.

    job = partial(_report_sparingly, partial(work, shared, config["job"].payload, placement))
    try:
        if placement.workers > 1:
            from cxr_ray.cluster.distributed import run_distributed

            run_distributed(job, placement, _send_progress)
            ending: dict[str, Any] = {"outcome": JobOutcome()}
        else:
            ending = {"outcome": JobOutcome(job(_send_progress))}
    except Exception as error:
        is_out_of_memory = any(text in str(error) for text in OUT_OF_MEMORY_TEXTS)
        if not (is_out_of_memory or isinstance(error, FloatingPointError | InputError)):
            raise
        advice = " Lower train.batch_size or train.size." if is_out_of_memory else ""
        ending = {  # The same job would fail in the same way again.
            "outcome": JobOutcome(error=describe_error(error) + advice),
            "out_of_memory": is_out_of_memory,
            "traceback": traceback.format_exc(),
        }
    tune.report(ending | {"done": True})


def _send_progress(progress: JobProgress) -> None:
    from ray import tune

    for_scheduler = {"percent": min(100 * progress.share_done, 99), "value": progress.value}
    tune.report({"progress": progress} | (for_scheduler if progress.value is not None else {}))


def _report_sparingly(work: Callable[[ReportProgress], Any], report: ReportProgress) -> Any:
    """A report makes the worker wait for the driver, so most that have no value are dropped."""
    next_report = 0.0

    def report_if_due(progress: JobProgress) -> None:
        nonlocal next_report
        if progress.value is not None or time.monotonic() >= next_report:
            report(progress)
            next_report = time.monotonic() + SECONDS_BETWEEN_REPORTS

    return work(report_if_due)
