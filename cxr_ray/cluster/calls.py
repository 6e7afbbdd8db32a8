"""Running a function in a worker process of its own.

The process ends afterwards, so that FAISS and PyTorch, whose OpenMP libraries can clash, never
share one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import ray

from cxr_ray.cluster.failures import RETRIES, retry_on_worker_loss, unwrap_ray_errors

if TYPE_CHECKING:
    from cxr_ray.cluster.cluster import Cluster

T = TypeVar("T")


class _Worker:
    def iterate(self, function: Callable[..., Iterator[T]], *arguments: Any) -> Iterator[T]:
        # Ray calls `send`, which `yield from` would pass on to iterators that lack it.
        for item in function(*arguments):  # noqa: UP028
            yield item

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)


def iterate_in_worker(
    cluster: "Cluster",
    function: Callable[..., Iterator[T]],
    *arguments: Any,
    cpus: int = 1,
    use_gpu: bool = True,
) -> Iterator[T]:
    """Yield from `function(*arguments)`, which gets a GPU if the cluster has one.

    If the worker is lost, another one starts again, and the items already yielded are skipped.
    """
    yielded = 0

    def remaining_items(is_retry: bool) -> Iterator[T]:
        placement = cluster.place(1, cpus=cpus, use_gpu=use_gpu)
        worker: Any = ray.remote(num_cpus=cpus, num_gpus=placement.gpus)(_Worker).remote()
        try:
            with unwrap_ray_errors():
                items = map(ray.get, worker.iterate.remote(function, *arguments))
                yield from islice(items, yielded, None)
        finally:
            ray.kill(worker)

    for item in retry_on_worker_loss(remaining_items):
        yielded += 1
        yield item


def call_in_worker(cluster: "Cluster", function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, which gets a GPU if the cluster has one."""
    (result,) = iterate_in_worker(cluster, lambda: iter([function(*arguments)]))
    return result


@contextmanager
def serve_in_worker(
    cluster: "Cluster", function: Callable[..., T], shared: Any
) -> Iterator[Callable[..., T]]:
    """Yield `partial(function, shared)`, whose calls all run in one worker that reserves no CPU."""
    cluster.nodes()
    restartable = ray.remote(num_cpus=0, max_restarts=RETRIES, max_task_retries=RETRIES)
    worker: Any = restartable(_Worker).remote()
    stored = ray.put(shared)

    def call(*arguments: Any) -> T:
        with unwrap_ray_errors():
            return ray.get(worker.call.remote(function, stored, *arguments))

    try:
        yield call
    finally:
        ray.kill(worker)
