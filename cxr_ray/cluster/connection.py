"""Joining a Ray cluster, or starting a private one that contacts no other machine."""

import logging
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray

from cxr_ray.cluster import ray_internals
from cxr_ray.cluster.cleanup import start_cleanup_process
from cxr_ray.errors import InputError

SECONDS_TO_CONNECT = 20
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
WORKER_ENVIRONMENT = {
    # glibc would return every large tensor to the system, and fault it in again a step later.
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
    "MALLOC_MMAP_THRESHOLD_": str(2**32),
    # Two OpenMP programs that spin for long while they wait slow each other down badly.
    "GOMP_SPINCOUNT": "2000",
    # Without this, work that asked for no GPU would see them all, and take the first.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
}


def temporary_environment(variables: Mapping[str, str]) -> AbstractContextManager[Any]:
    return patch.dict(os.environ, variables)


@contextmanager
def start_private_ray() -> Iterator[None]:
    """Start a Ray that listens on loopback only, with a token that is never written to disk."""
    with (
        tempfile.TemporaryDirectory(prefix="cxr-ray-", ignore_cleanup_errors=True) as home,
        ExitStack() as after_shutdown,
    ):
        # Without this file in its home, Ray asks the cloud metadata addresses where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for_driver = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # This binds to loopback, on Linux too.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        for_workers = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_worker_niceness": "0",  # By default, any busy program would starve the workers.
            # A worker that has imported PyTorch then outlasts a short training, for the heat maps.
            "RAY_idle_worker_killing_time_threshold_ms": "30000",
            "RAY_preload_python_modules": "cxr_ray.cluster.worker_start",
            "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
            "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
            **WORKER_ENVIRONMENT,
        }
        with temporary_environment(for_driver), ray_internals.bind_to_loopback(), _ray() as init:
            with temporary_environment(for_workers), ray_internals.start_without_metrics_agents():
                init("local", include_dashboard=False)
            after_shutdown.enter_context(start_cleanup_process(home))
            yield


@contextmanager
def join_cluster(address: str) -> Iterator[None]:
    if "://" in address:
        raise InputError(
            "give a cluster's address as HOST:PORT or `auto`, on one of its nodes. From outside, "
            "use `ray job submit`."
        )
    with _ray() as init:
        try:
            host, _, port = address.rpartition(":")
            if port.isdigit():  # Ray would retry a dead address for over a minute, in silence.
                _require_head_port(host.strip("[]"), int(port))
            init(address, runtime_env={"env_vars": WORKER_ENVIRONMENT})
        except (OSError, ValueError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
        yield


def _require_head_port(host: str, port: int) -> None:
    """Refuse an HTTP port, such as that of `ray job submit`, on which `ray.init` would hang."""
    with socket.create_connection((host, port), SECONDS_TO_CONNECT) as connection:
        connection.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
        with suppress(OSError):
            if connection.recv(5) == b"HTTP/":
                raise ValueError(
                    "that is a web server, such as the port for `ray job submit`. Give the "
                    "head's own port, which is usually 6379."
                )


@contextmanager
def _ray() -> Iterator[Callable[..., object]]:
    """Yield a quiet `ray.init`, and shut Ray down afterwards."""
    with ray_internals.fresh_token(), ray_internals.skip_upload_under_uv():
        try:
            yield partial(ray.init, log_to_driver=False, logging_level=logging.CRITICAL)
        finally:
            ray.shutdown()
