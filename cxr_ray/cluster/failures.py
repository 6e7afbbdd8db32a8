"""Failures of workers: reporting their cause, and the one rule for when to try again."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ray.exceptions import RayError, RayTaskError

from cxr_ray.errors import InputError, RunError

RETRIES = 2
logger = logging.getLogger(__name__)


class WorkerLost(RunError):
    """A worker's process or node ended, so the work itself may be sound."""


class RetryBudget:
    """Work is tried again for as long as it gets further, since spot nodes may fail many times.

    Ray's own limits count all failures, so they would either end a long study or loop for ever.
    """

    def __init__(self) -> None:
        self._failures_without_progress = 0

    def record_progress(self) -> None:
        self._failures_without_progress = 0

    def allows_retry(self, error: BaseException) -> bool:
        logger.info("A worker failed.", exc_info=error)
        self._failures_without_progress += 1
        return self._failures_without_progress <= RETRIES


def retry_on_worker_loss[T](do_remaining_work: Callable[[bool], Iterator[T]]) -> Iterator[T]:
    """Yield from `do_remaining_work(is_retry)`, and call it again if a worker is lost."""
    budget = RetryBudget()
    is_retry = False
    while True:
        try:
            for item in do_remaining_work(is_retry):
                budget.record_progress()
                yield item
            return
        except WorkerLost as error:
            if not budget.allows_retry(error):
                raise
            is_retry = True


@contextmanager
def unwrap_ray_errors() -> Iterator[None]:
    """Raise the cause of a worker's failure as one of our own errors."""
    try:
        yield
    except RayError as error:
        cause = root_cause(error)
        if isinstance(cause, InputError):
            raise cause from None
        error_type = WorkerLost if isinstance(cause, RayError) else RunError
        raise error_type(describe_error(error)) from error


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, RayTaskError) and error.cause is not None:
        error = error.cause
    return error


def describe_error(error: BaseException) -> str:
    cause = root_cause(error)
    return f"{type(cause).__name__}: {cause}"
