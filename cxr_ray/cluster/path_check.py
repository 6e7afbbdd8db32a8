"""Checking, before any work, that every node sees the same files as the driver."""

import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cxr_ray.errors import InputError
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.paths import as_path

# This check is a new node's first task, so it waits while Ray installs the libraries there. An
# autoscaler shuts down a node on which nothing is reserved, so the check reserves a little memory.
RESERVED_MEMORY = 2**20


class SharedPaths(NamedTuple):
    """Each path stands under the name of the setting or option that gave it."""

    readable: Mapping[str, str] = {}
    writable: Mapping[str, str] = {}


def require_shared_paths(node_ids: Iterable[str], paths: SharedPaths) -> None:
    """A node may have another folder of the same name, so it must find a marker that we write."""
    marker = f".seen-{uuid.uuid4().hex}"
    hosts = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    check: Any = ray.remote(num_cpus=0, memory=RESERVED_MEMORY)(_find_problem)
    with ExitStack() as markers:
        for folder in map(Folder, paths.writable.values()):
            folder.write(f"{marker}/driver", b"")
            markers.callback(folder.delete, marker)
        answers = {}
        for node_id in node_ids:
            on_node = NodeAffinitySchedulingStrategy(node_id, soft=False)
            answers[node_id] = check.options(scheduling_strategy=on_node).remote(paths, marker)
        problems = []
        for node_id, answer in answers.items():
            with suppress(RayError):  # A node that has just left does not need the paths.
                if problem := ray.get(answer):
                    problems.append(f"{problem} on the node {hosts[node_id]}")
    if problems:
        raise InputError(
            f"{problems[0]}. Every node must share it: use a common mount, or s3:// with "
            "credentials on each node."
        )


def _find_problem(paths: SharedPaths, marker: str) -> str | None:
    for name, path in {**paths.readable, **paths.writable}.items():
        try:
            if not as_path(f"{path}/{marker}/driver" if name in paths.writable else path).exists():
                return f"{name}: {path} cannot be seen"
            if name in paths.writable:
                Folder(path).write(f"{marker}/{uuid.uuid4().hex}", b"")
        except OSError as error:
            return f"{name}: {path} cannot be used ({error})"
    return None
