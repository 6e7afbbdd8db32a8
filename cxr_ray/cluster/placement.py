"""How to share the cluster's processors among pieces of work."""

import math
from typing import NamedTuple

from cxr_ray.cluster.start import Node

# A network on t threads runs about t**0.8 times as fast as on one (1.75 on two, as measured).
THREAD_SCALING = 0.8
MOST_THREADS = 16
THREADS_BESIDE_A_GPU = 2


class Placement(NamedTuple):
    workers: int
    threads: int
    gpus: int


def place(nodes: list[Node], pieces: int, memory: float) -> Placement:
    """A GPU each if there are any. Otherwise the threads that finish all the pieces soonest."""
    if with_gpus := [node for node in nodes if node.gpus]:
        threads = max(1, min(THREADS_BESIDE_A_GPU, *(node.cpus // node.gpus for node in with_gpus)))
        return Placement(min(pieces, sum(min(n.gpus, n.cpus) for n in with_gpus)), threads, 1)

    def placement(threads: int) -> Placement:
        slots = (min(node.cpus // threads, max(1, int(node.memory / memory))) for node in nodes)
        return Placement(min(pieces, sum(slots)), threads, 0)

    most = min(MOST_THREADS, max(node.cpus for node in nodes))
    return min(
        map(placement, range(1, most + 1)),
        key=lambda p: math.ceil(pieces / p.workers) / p.threads**THREAD_SCALING,
    )
