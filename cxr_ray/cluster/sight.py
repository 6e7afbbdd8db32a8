"""Whether every node sees the paths that the driver does."""

import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cxr_ray.errors import InputError
from cxr_ray.study.places import place
from cxr_ray.study.storage import Folder


def require_seen(
    nodes: Iterable[str], to_read: Mapping[str, str], to_write: Mapping[str, str]
) -> None:
    """Paths by the setting that names them. A folder of the same name is not the same folder."""
    mark = f".seen-{uuid.uuid4().hex}"
    hosts = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    with ExitStack() as marks:
        for folder in map(Folder, to_write.values()):
            folder.write(f"{mark}/driver", b"")
            marks.callback(folder.delete, mark)
        look: Any = ray.remote(num_cpus=0)(_first_unseen)
        answers = {
            node: look.options(scheduling_strategy=_on(node)).remote(to_read, to_write, mark)
            for node in nodes
        }
        faults = [(node, fault) for node, answer in answers.items() if (fault := _get(answer))]
    for node, fault in faults[:1]:
        raise InputError(
            f"{fault} on the node {hosts[node]}. Every node must share it: use a common mount, or "
            "s3:// with credentials on each node."
        )


def _on(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def _get(answer: "ray.ObjectRef[str | None]") -> str | None:
    try:
        return ray.get(answer)
    except RayError:  # a node that has just gone needs to see nothing
        return None


def _first_unseen(to_read: Mapping[str, str], to_write: Mapping[str, str], mark: str) -> str | None:
    for name, path in {**to_read, **to_write}.items():
        try:
            if not place(f"{path}/{mark}/driver" if name in to_write else path).exists():
                return f"{name}: {path} cannot be seen"
            if name in to_write:
                Folder(path).write(f"{mark}/{uuid.uuid4().hex}", b"")
        except OSError as error:
            return f"{name}: {path} cannot be used ({error})"
    return None
