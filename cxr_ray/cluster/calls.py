"""Running one function in a process of its own, on some CPUs or else on any GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from cxr_ray.cluster.start import Cluster
from cxr_ray.errors import InputError, RunError

T = TypeVar("T")


class _Process:
    def iterate(self, function: Callable[..., Iterator[T]], *arguments: Any) -> Iterator[T]:
        yield from function(*arguments)


class _Served:
    def __init__(self, make: Callable[..., Callable[..., Any]], *arguments: Any) -> None:
        self._function = make(*arguments)

    def call(self, *given: Any) -> Any:
        return self._function(*given)


def iterate_apart(
    cluster: Cluster, function: Callable[..., Iterator[T]], *arguments: Any, cpus: int | None = None
) -> Iterator[T]:
    """The process ends afterwards, so what it imported never meets another library's threads."""
    gpus = int(any(node.gpus for node in cluster.nodes()) and cpus is None)
    process: Any = ray.remote(num_cpus=cpus or 1, num_gpus=gpus)(_Process).remote()
    try:
        with plain_errors():
            for item in process.iterate.remote(function, *arguments):
                yield ray.get(item)
    finally:
        ray.kill(process)


@contextmanager
def served_apart(
    cluster: Cluster, make: Callable[..., Callable[..., T]], *arguments: Any
) -> Iterator[Callable[..., T]]:
    """Calls to `make(*arguments)`, in a process of its own that holds no CPU."""
    cluster.nodes()
    process: Any = ray.remote(num_cpus=0)(_Served).remote(make, *arguments)

    def call(*given: Any) -> T:
        with plain_errors():
            return ray.get(process.call.remote(*given))

    try:
        yield call
    finally:
        ray.kill(process)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a worker's failure into its cause, without Ray's wrapping."""
    try:
        yield
    except RayError as error:
        cause = root_cause(error)
        if isinstance(cause, InputError):
            raise cause from None
        raise RunError(describe(error)) from error


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, RayTaskError) and error.cause is not None:
        error = error.cause
    return error


def describe(error: BaseException) -> str:
    cause = root_cause(error)
    return f"{type(cause).__name__}: {cause}"
