"""The Ray Data pipeline: batches of rows go through a function, and then through a network."""

import logging
import math
import uuid
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.exceptions import ExecutionTimeoutError
from ray.util.annotations import RayDeprecationWarning

from cxr_ray.cluster import ray_internals
from cxr_ray.cluster.calls import free_cached_gpu_memory, reuses_workers
from cxr_ray.cluster.cluster import Cluster
from cxr_ray.cluster.failures import WorkerLost, retry_on_worker_loss, unwrap_ray_errors
from cxr_ray.cluster.placement import Placement

BatchFunction = Callable[[pa.Table], pa.Table]
MIN_BATCH_ROWS = 16
MAX_BATCH_ROWS = 256
MIN_BATCHES_PER_WORKER = 8  # With fewer, some workers would finish long before the others.
MIN_ROWS_PER_WORKER = 128
WORKER_MEMORY = 1.5e9
_worker_of_this_process: dict[str, BatchFunction] = {}  # by the id of its stream


def stream_batches(
    cluster: Cluster,
    rows: pa.Table,
    task: BatchFunction,
    worker_class: type | None,
    worker_arguments: tuple[Any, ...],
) -> Iterator[pa.Table]:
    """Pass batches through `task`, and then through `worker_class(placement, *worker_arguments)`.

    Without a `worker_class`, there are only the tasks. The batches come back in any order.
    """
    pool = cluster.place(math.ceil(len(rows) / MIN_ROWS_PER_WORKER), WORKER_MEMORY)
    # A GPU's actor is fed by tasks on all the CPUs, so each of those needs batches.
    workers = sum(node.cpus for node in cluster.nodes()) if pool.gpus else pool.jobs_at_once
    batch_rows = len(rows) // (workers * MIN_BATCHES_PER_WORKER)
    batch_rows = min(max(batch_rows, MIN_BATCH_ROWS), MAX_BATCH_ROWS)
    if pool.gpus:  # Powers of two add up to full batches on the GPU.
        batch_rows = 2 ** int(math.log2(batch_rows))

    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = False
    context.raise_original_map_exception = True
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    # By default Ray retries a batch that crashes for ever. It deprecates `max_retries` and
    # `max_restarts`, but offers nothing in their place.
    quiet = warnings.catch_warnings(action="ignore", category=RayDeprecationWarning)
    with ray.data.DataContext.current(context), quiet, unwrap_ray_errors():
        # `take` copies its rows, whereas a slice would carry the whole table into every block.
        blocks = [
            rows.take(np.arange(start, min(start + batch_rows, len(rows))))
            for start in range(0, len(rows), batch_rows)
        ]
        dataset: ray.data.Dataset = ray.data.from_arrow(blocks)
        if not worker_class:
            dataset = _map_in_tasks(dataset, task, cpus=1)
        elif not reuses_workers(cluster):
            dataset = _map_in_tasks(dataset, task, cpus=1 if pool.gpus else 0.5)
            dataset = _map_in_actors(dataset, worker_class, worker_arguments, pool)
        else:
            make_worker = ray.put(partial(worker_class, pool, *worker_arguments))
            network_step = partial(_call_kept_worker, uuid.uuid4().hex, make_worker)
            if pool.gpus:
                dataset = _map_on_the_gpu(_map_in_tasks(dataset, task, cpus=1), network_step)
            else:
                both = partial(_run_both_steps, task, network_step)
                dataset = _map_in_tasks(dataset, both, pool.threads, pool.jobs_at_once)
        try:
            yield from ray_internals.blocks_as_they_finish(dataset)
        except ExecutionTimeoutError as error:
            raise WorkerLost("the images stopped moving, so their nodes seem lost") from error


def _map_in_tasks(
    dataset: ray.data.Dataset, task: BatchFunction, cpus: float, at_once: int | None = None
) -> ray.data.Dataset:
    return dataset.map_batches(
        task,
        batch_format="pyarrow",
        batch_size=None,
        compute=ray.data.TaskPoolStrategy(size=at_once),
        num_cpus=cpus,
        max_retries=0,
    )


def _map_in_actors(
    dataset: ray.data.Dataset, worker_class: type, arguments: tuple[Any, ...], pool: Placement
) -> ray.data.Dataset:
    return dataset.map_batches(
        worker_class,
        batch_format="pyarrow",
        batch_size=MAX_BATCH_ROWS if pool.gpus else None,
        fn_constructor_args=(pool, *arguments),
        compute=ray.data.ActorPoolStrategy(size=pool.jobs_at_once, max_tasks_in_flight_per_actor=2),
        # Actors that reserved all the CPUs that they use would starve the tasks.
        num_cpus=0 if pool.gpus else pool.threads / 2,
        num_gpus=pool.gpus,
        max_restarts=0,
    )


def _map_on_the_gpu(dataset: ray.data.Dataset, step: BatchFunction) -> ray.data.Dataset:
    return dataset.map_batches(
        step,
        batch_format="pyarrow",
        batch_size=MAX_BATCH_ROWS,
        num_cpus=0,
        num_gpus=1,
        max_calls=0,
        max_retries=0,
    )


def _run_both_steps(first: BatchFunction, second: BatchFunction, batch: pa.Table) -> pa.Table:
    return second(first(batch))


def _call_kept_worker(stream_id: str, make_worker: Any, batch: pa.Table) -> pa.Table:
    """A task's process outlives the stream, unlike an actor's, and so keeps PyTorch imported."""
    if stream_id not in _worker_of_this_process:
        _worker_of_this_process.clear()
        _worker_of_this_process[stream_id] = ray.get(make_worker)()
    result = _worker_of_this_process[stream_id](batch)
    free_cached_gpu_memory()
    return result


def stream_numbered_rows(
    cluster: Cluster,
    rows: pa.Table,
    task: BatchFunction,
    worker_class: type,
    worker_arguments: tuple[Any, ...],
) -> Iterator[pa.Table]:
    """Like `stream_batches`, but a lost worker's rows are sent again. `row` holds their numbers."""
    finished: list[int] = []

    def remaining_batches(is_retry: bool) -> Iterator[pa.Table]:
        if remaining := rows.filter(~np.isin(rows["row"], finished)):
            yield from stream_batches(cluster, remaining, task, worker_class, worker_arguments)

    for batch in retry_on_worker_loss(remaining_batches):
        finished += batch["row"].to_pylist()
        yield batch
