"""Running a function in a worker process of its own.

The process ends afterwards, so that FAISS and PyTorch, whose OpenMP libraries can clash, never
share one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import ray

from cxr_ray.cluster.failures import RETRIES, retry_on_worker_loss, unwrap_ray_errors

if TYPE_CHECKING:
    from cxr_ray.cluster.cluster import Cluster

T = TypeVar("T")


class _Worker:
    _service: Callable[..., Any] | None = None

    def iterate(self, function: Callable[..., Iterator[T]], *arguments: Any) -> Iterator[T]:
        # Ray calls `send`, which `yield from` would pass on to iterators that lack it.
        for item in function(*arguments):  # noqa: UP028
            yield item

    def call(self, stored_factory: list[ray.ObjectRef], *arguments: Any) -> Any:
        # The first call builds the service, since Ray warns about a restartable actor whose
        # constructor has large arguments. Ray does not fetch a reference that is inside a list.
        self._service = self._service or ray.get(stored_factory[0])()
        return self._service(*arguments)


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
    cluster: "Cluster", make_service: Callable[..., Callable[..., T]], *arguments: Any
) -> Iterator[Callable[..., T]]:
    """Yield a function that calls `make_service(*arguments)` in a worker that reserves no CPU."""
    cluster.nodes()
    restartable = ray.remote(num_cpus=0, max_restarts=RETRIES, max_task_retries=RETRIES)
    worker: Any = restartable(_Worker).remote()
    stored_factory = [ray.put(partial(make_service, *arguments))]

    def call(*call_arguments: Any) -> T:
        with unwrap_ray_errors():
            return ray.get(worker.call.remote(stored_factory, *call_arguments))

    try:
        yield call
    finally:
        ray.kill(worker)
