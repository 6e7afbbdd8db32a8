"""Running functions in Ray's workers, with a new attempt when a worker is lost."""

import importlib
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

import ray

from cxr_ray.cluster.failures import RETRIES, retry_on_worker_loss, unwrap_ray_errors
from cxr_ray.cluster.placement import Placement
from cxr_ray.cohort.faiss_device import gpu_resources

if TYPE_CHECKING:
    from cxr_ray.cluster.cluster import Cluster

# On macOS, FAISS and PyTorch bring OpenMP libraries that cannot share a process.
CAN_SHARE_A_PROCESS = sys.platform != "darwin"
TASKS_IN_FLIGHT_PER_CPU = 4
MAX_WORKERS_TO_WARM_UP = 4


def _iterate[T](function: Callable[..., Iterator[T]], *arguments: Any) -> Iterator[T]:
    # Ray calls `send`, which `yield from` would pass on to iterators that lack it.
    for item in function(*arguments):  # noqa: UP028
        yield item
    free_cached_gpu_memory()


def _call[T](function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


def reuses_workers(cluster: "Cluster") -> bool:
    """Whether worker processes are reused, which saves the next stage its imports and CUDA start.

    A process keeps the first GPU that it used, and some of its memory. That is harmless only if
    there is no other GPU, and nobody else's work.
    """
    return CAN_SHARE_A_PROCESS and (cluster.device() == "cpu" or cluster.has_one_private_gpu())


def free_cached_gpu_memory() -> None:
    """A reused worker calls this after its work, to leave the GPU to the training runs."""
    gpu_resources.cache_clear()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


class _Worker:
    def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)


def iterate_in_worker[T](
    cluster: "Cluster",
    function: Callable[..., Iterator[T]],
    *arguments: Any,
    use_gpu: bool = True,
) -> Iterator[T]:
    """Yield from `function(*arguments)`, which gets a GPU if the cluster has one.

    If the worker is lost, another one starts again, and the items already yielded are skipped.
    """
    yielded = 0

    def remaining_items(is_retry: bool) -> Iterator[T]:
        placement = cluster.place(1, cpus=1, use_gpu=use_gpu)
        max_calls = 0 if reuses_workers(cluster) else 1
        task = ray.remote(num_cpus=1, num_gpus=placement.gpus, max_calls=max_calls, max_retries=0)
        items: Any = task(_iterate).remote(function, *arguments)
        with unwrap_ray_errors(), _cancelling_on_error([items]):
            yield from islice(map(ray.get, items), yielded, None)

    for item in retry_on_worker_loss(remaining_items):
        yielded += 1
        yield item


def call_in_worker[T](cluster: "Cluster", function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, which gets a GPU if the cluster has one."""
    (result,) = iterate_in_worker(cluster, lambda: iter([function(*arguments)]))
    return result


def map_in_workers[T](
    cluster: "Cluster",
    function: Callable[[Any, Any], T],
    shared: Any,
    parts: Sequence[Any],
    placement: Placement | None = None,
) -> Iterator[T]:
    """Yield `function(shared, part)` for each part in order.

    Without a `placement`, each part takes one CPU, and they spread over all the nodes.
    """
    yielded = 0

    def remaining_results(is_retry: bool) -> Iterator[T]:
        cluster.place(1, cpus=1, use_gpu=False)
        in_flight = TASKS_IN_FLIGHT_PER_CPU * sum(node.cpus for node in cluster.nodes())
        each = placement or Placement(in_flight, threads=1, gpus=0)
        max_calls = 0 if CAN_SHARE_A_PROCESS else 1
        task = ray.remote(
            num_cpus=each.threads, num_gpus=each.gpus, max_calls=max_calls, max_retries=0
        )
        remote: Any = task(_call)
        stored = ray.put(shared)
        running: deque[Any] = deque()
        with unwrap_ray_errors(), _cancelling_on_error(running):
            for part in parts[yielded:]:
                running.append(remote.remote(function, stored, part))
                if len(running) >= each.jobs_at_once:
                    yield ray.get(running.popleft())
            while running:
                yield ray.get(running.popleft())

    for result in retry_on_worker_loss(remaining_results):
        yielded += 1
        yield result


def import_on_idle_workers(cluster: "Cluster", modules: list[str]) -> None:
    """Start these imports on the CPUs, leaving one for the caller, and do not wait for them."""
    if CAN_SHARE_A_PROCESS and cluster.device() == "cpu":
        cpus = sum(node.cpus for node in cluster.nodes())
        task: Any = ray.remote(num_cpus=1, max_retries=0)(_import_modules)
        for _ in range(min(cpus, MAX_WORKERS_TO_WARM_UP) - 1):
            task.remote(modules)


def _import_modules(modules: list[str]) -> None:
    for module in modules:
        importlib.import_module(module)


@contextmanager
def _cancelling_on_error(tasks: Iterable[Any]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for task in tasks:
            ray.cancel(task, force=True)
        raise


@contextmanager
def serve_in_worker[T](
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
