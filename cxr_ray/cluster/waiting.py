"""Waiting for room on a cluster. A wait is shown and limited, and ends if no room can ever come."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from cxr_ray.cluster import ray_internals
from cxr_ray.cluster.placement import Node, Placement
from cxr_ray.errors import RunError

SECONDS_BEFORE_FIRST_NOTE = 15
SECONDS_BETWEEN_NOTES = 30


class ResourceRequest(NamedTuple):
    cpus: int
    gpus: float = 0
    workers: int = 1

    @classmethod
    def for_one_job(cls, placement: Placement) -> "ResourceRequest":
        return cls(placement.threads, placement.gpus, placement.workers)

    def __str__(self) -> str:
        each = "1 CPU" if self.cpus == 1 else f"{self.cpus} CPUs"
        if self.gpus:
            each += f" and {self.gpus:g} GPU"
        return f"{self.workers} workers with {each} each" if self.workers > 1 else each

    def fits(self, nodes: Sequence[Node]) -> bool:
        return sum(node.capacity(self.cpus, self.gpus) for node in nodes) >= self.workers


class WaitTimer:
    def __init__(self, request: ResourceRequest, minutes: float, note: Callable[[str], None]):
        self.request = request
        self._minutes = minutes
        self._note = note
        self.restart()

    def restart(self) -> None:
        self._started = time.monotonic()
        self._next_note = SECONDS_BEFORE_FIRST_NOTE

    def check(self) -> None:
        """Tell the user now and then that the wait goes on, and fail when it is too long."""
        waited = time.monotonic() - self._started
        if waited > 60 * self._minutes:
            raise RunError(
                f"the cluster had no room for {self.request} in {self._minutes:g} minutes. "
                "Finished work is kept. Free or add nodes, or raise resources.wait_minutes."
            )
        if waited > self._next_note:
            self._next_note += SECONDS_BETWEEN_NOTES
            self._note(
                f"Waiting for {self.request}: {waited:.0f} s, of at most {self._minutes:g} minutes"
            )


def working_nodes() -> dict[str, Node]:
    """The nodes that are alive and have a CPU, by their ids."""
    resources = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return {
        node_id: Node(int(amounts["CPU"]), int(amounts.get("GPU", 0)), amounts.get("memory", 0))
        for node_id, amounts in resources.items()
        if amounts.get("CPU", 0) >= 1
    }


def wait_for_room(timer: WaitTimer, may_grow: bool) -> bool:
    """Reserve the timer's request for a moment, which makes an autoscaler start nodes for it.

    Returns False if no node, and no type of node that the autoscaler could add, can hold it.
    """
    request = timer.request
    bundle: dict[str, float] = {"CPU": request.cpus}
    if request.gpus:
        bundle["GPU"] = request.gpus
    reservation = placement_group([bundle] * request.workers)
    try:
        # An autoscaler also refuses a request when its cluster is at full size and merely busy.
        while may_grow or request.fits(list(working_nodes().values())):
            if reservation.wait(1):
                return True
            timer.check()
            may_grow = may_grow and not ray_internals.autoscaler_refused(reservation.id.hex())
        return False
    finally:
        remove_placement_group(reservation)
