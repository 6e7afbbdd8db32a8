"""How to share the cluster's processors among pieces of work."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cxr_ray.study.settings import Resources

# A network on t threads runs about t**0.8 times as fast as on one (1.75 on two, as measured).
THREAD_SCALING = 0.8
MOST_THREADS = 16
THREADS_BESIDE_A_GPU = 2
UNSET = Resources()


class Node(NamedTuple):
    cpus: int
    gpus: int
    memory: float

    def holds(self, cpus: int, gpus: float) -> int:
        """How many workers of this size fit. A share of a GPU cannot span two."""
        on_gpus = self.gpus * int(1 / gpus + 1e-9) if gpus else self.cpus
        return min(self.cpus // cpus, on_gpus)


class Placement(NamedTuple):
    at_once: int  # pieces of work
    threads: int  # of each worker
    gpus: float
    workers: int = 1  # of each piece


def place(
    nodes: Sequence[Node],
    pieces: int,
    memory: float,
    wanted: Resources = UNSET,
    to_come: int = 0,
) -> Placement:
    """A GPU each if there are any. Otherwise the threads that finish all the pieces soonest.

    A cluster that can grow is asked for room for up to `to_come` pieces at once.
    """
    gpus = float(any(node.gpus for node in nodes)) if wanted.gpus is None else wanted.gpus

    def on_these_nodes(threads: int) -> Placement:
        slots = sum(
            min(node.holds(threads, gpus), math.inf if gpus else max(1, node.memory // memory))
            for node in nodes
        )
        return Placement(min(pieces, int(slots) // wanted.workers), threads, gpus, wanted.workers)

    def time_for_all(placement: Placement) -> float:
        rounds = math.ceil(pieces / placement.at_once) if placement.at_once else math.inf
        return float(rounds / placement.threads**THREAD_SCALING)

    if wanted.cpus:
        choices = [wanted.cpus]
    elif gpus:
        each = (int(node.cpus * gpus / node.gpus) for node in nodes if node.gpus)
        choices = [max(1, min([THREADS_BESIDE_A_GPU, *each]))]
    else:
        choices = list(range(1, min(MOST_THREADS, max(node.cpus for node in nodes)) + 1))
    best = min(map(on_these_nodes, choices), key=time_for_all)
    at_once = max(best.at_once, min(pieces, to_come), 1)
    return best._replace(at_once=min(at_once, wanted.runs_at_once or at_once))
