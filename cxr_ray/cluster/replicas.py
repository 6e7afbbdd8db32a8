"""A function on Ray Serve's replicas, which gather single requests into batches."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ray import serve

from cxr_ray.cluster import ray_internals
from cxr_ray.cluster.cluster import Cluster
from cxr_ray.cluster.failures import unwrap_ray_errors
from cxr_ray.cluster.placement import Placement

MAX_BATCH_SIZE = 16
SECONDS_TO_FILL_A_BATCH = 0.01  # Clients that were answered together come back within this time.
MAX_REPLICAS = 16
REPLICA_MEMORY = 1.5e9
BatchFunction = Callable[[list[Any]], list[Any]]


class _Replica:
    def __init__(
        self, make_function: Callable[[Placement], BatchFunction], placement: Placement
    ) -> None:
        ray_internals.bind_replica_to_its_node()
        self._function = make_function(placement)

    @serve.batch(max_batch_size=MAX_BATCH_SIZE, batch_wait_timeout_s=SECONDS_TO_FILL_A_BATCH)
    async def __call__(self, requests: list[Any]) -> list[Any]:
        return await asyncio.to_thread(self._function, requests)


@contextmanager
def start_replicas(
    cluster: Cluster, make_function: Callable[[Placement], BatchFunction]
) -> Iterator[Callable[[Any], Awaitable[Any]]]:
    """Yield a function that sends one request to a replica. Serve's HTTP proxy is not started."""
    placement = cluster.place(MAX_REPLICAS, REPLICA_MEMORY)
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    quiet = {"enable_access_log": False, "log_level": "ERROR"}
    deployment: Any = serve.deployment(
        num_replicas=placement.jobs_at_once,
        ray_actor_options={"num_cpus": placement.threads, "num_gpus": placement.gpus},
        max_ongoing_requests=2 * MAX_BATCH_SIZE,
        logging_config=quiet,
    )(_Replica)
    name = f"cxr-ray-{uuid.uuid4().hex[:8]}"
    with unwrap_ray_errors():
        serve.start(proxy_location="Disabled", logging_config=quiet)
        handle = serve.run(deployment.bind(make_function, placement), name=name, route_prefix=None)
    try:
        yield handle.remote
    finally:
        serve.delete(name)
