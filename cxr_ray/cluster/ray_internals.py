"""Every use of Ray's private names. Each has a test, which shows what a new Ray has changed."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray.cloudpickle
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated import autoscaler_pb2


def bind_to_loopback() -> AbstractContextManager[Any]:
    """Ray reads the matching environment variable only when it is imported, which is too early."""
    return patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)


def bind_replica_to_its_node() -> None:
    """Call this in a replica's constructor. Serve would open a gRPC port on every interface."""
    from ray._common.network_utils import build_address
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    own_address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, own_address)


def start_without_metrics_agents() -> AbstractContextManager[Any]:
    """With ray[default] installed, Ray's processes would send metrics through any HTTP proxy."""
    return patch("ray._private.utils.get_dashboard_dependency_error", ImportError)


def skip_upload_under_uv() -> AbstractContextManager[Any]:
    """Under `uv run`, Ray would send the working folder, with any images, to the workers."""
    return patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)


def keep_aws_keys_from_tune() -> AbstractContextManager[Any]:
    """Tune would copy the AWS keys into its actors' settings, which Ray stores and shows."""
    return patch("ray.tune.execution.class_cache.ENV_VARS_TO_PROPAGATE", ())


@contextmanager
def fresh_token() -> Iterator[None]:
    """Ray caches its token for the life of the process, but each cluster has a token of its own."""
    loader = ray._raylet.AuthenticationTokenLoader.instance()  # type: ignore[attr-defined]
    loader.reset_cache()
    try:
        yield
    finally:
        loader.reset_cache()


def has_autoscaler() -> bool:
    """Whether the cluster can grow. Only Ray's cluster launcher and KubeRay give nodes a type."""
    nodes = cluster_status().cluster_resource_state.node_states
    return any(node.ray_node_type_name for node in nodes) and is_autoscaler_v2()


def autoscaler_refused(placement_group_id: str) -> bool:
    refused = cluster_status().autoscaling_state.infeasible_gang_resource_requests
    return any(placement_group_id in request.details for request in refused)


def cluster_status() -> Any:
    client = ray._private.worker.global_worker.gcs_client  # type: ignore[attr-defined]
    reply = autoscaler_pb2.GetClusterStatusReply  # type: ignore[attr-defined]
    return reply.FromString(client.get_cluster_status())


def error_of_trial(trial: Any) -> BaseException:
    """`Trial.get_error` looks in Tune's storage, which gets the error only after the callbacks."""
    if trial.pickled_error_file:
        return ray.cloudpickle.loads(Path(trial.pickled_error_file).read_bytes())
    return RuntimeError(Path(trial.error_file).read_text())


def blocks_as_they_finish(dataset: "ray.data.Dataset") -> Iterator[Any]:
    """`iter_batches` would hold finished blocks back to prefetch, and hide a worker's error."""
    for bundle in dataset.iter_internal_ref_bundles():
        yield from ray.get(list(bundle.block_refs))
