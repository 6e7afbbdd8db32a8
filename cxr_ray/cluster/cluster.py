"""The cluster as the stages see it: its nodes, its device, and room for their jobs."""

import os
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol

import ray

from cxr_ray.cluster import placement, ray_internals
from cxr_ray.cluster.calls import call_in_worker
from cxr_ray.cluster.connection import join_cluster, start_private_ray
from cxr_ray.cluster.path_check import SharedPaths, require_shared_paths
from cxr_ray.cluster.placement import Node, Placement, TrainingDemand
from cxr_ray.cluster.waiting import ResourceRequest, WaitTimer, wait_for_room, working_nodes
from cxr_ray.errors import InputError
from cxr_ray.gpus import UsableGpu, inspect_gpu
from cxr_ray.study.settings import ResourceSettings


class Listener(Protocol):
    """Takes the cluster's messages for the user, and measures how long it takes to start."""

    def note(self, line: str) -> None: ...

    def timed(self, stage: str) -> AbstractContextManager[None]: ...


class Cluster(ExitStack):
    """Ray starts when a method is first called, so that a finished study never waits for it."""

    def __init__(
        self,
        address: str | None,
        resources: ResourceSettings,
        listener: Listener,
        paths: SharedPaths,
    ) -> None:
        super().__init__()
        self._address = address or os.environ.get("RAY_ADDRESS") or "local"
        self._resources = resources
        self._listener = listener
        self._paths = paths
        self._started = False
        self._is_private = False
        self._has_autoscaler = False
        self._checked_node_ids: set[str] = set()
        self._gpu: UsableGpu | None = None
        self._smallest_gpu_share = 0.0  # It rises when a GPU runs out of memory.

    def nodes(self) -> list[Node]:
        """The nodes that can work. There is at least one, and each can reach the shared paths."""
        if not self._started:
            with self._listener.timed("Starting Ray"):
                self._start()
        if not working_nodes():  # The cluster had some, so they may come back.
            self._require_room(ResourceRequest(cpus=1), may_grow=True)
        nodes = working_nodes()
        if new_ids := nodes.keys() - self._checked_node_ids:
            require_shared_paths(new_ids, self._paths)
            self._checked_node_ids |= new_ids
        return list(nodes.values())

    def device(self) -> str:
        """PyTorch's name for what the workers compute on: "cpu", "cuda" or "mps"."""
        self.nodes()
        return self._gpu.device if self._gpu else "cpu"

    def has_one_private_gpu(self) -> bool:
        """Whether this command started a Ray of its own, on a machine with a single GPU."""
        return self._is_private and sum(node.gpus for node in self.nodes()) == 1

    def place(
        self, jobs: int, memory: float = 1, *, cpus: int | None = None, use_gpu: bool = True
    ) -> Placement:
        """Place jobs that do not train, and wait until there is room for one of them."""
        nodes = self.nodes()
        gpus = (self._resources.gpus or 1) if self._gpu and use_gpu else 0
        wanted = self._resources.model_copy(update={"cpus": cpus, "gpus": gpus, "workers": 1})
        return self._with_room(placement.place(nodes, jobs, memory, wanted))

    def place_training(
        self, runs: int, demand: TrainingDemand, grow_to: int, workers: int = 1
    ) -> Placement:
        """Place training runs. An autoscaler is asked for the nodes to do `grow_to` at once."""
        nodes = self.nodes()
        gpus = self._resources.gpus
        if not self._gpu:
            gpus = 0
        elif gpus is None and (workers > 1 or self._has_autoscaler):
            gpus = 1  # More GPUs finish sooner than shared ones, and NCCL needs a GPU each.
        elif gpus is None:
            sharing = placement.choose_runs_per_gpu(nodes, self._gpu, runs, demand, self._resources)
            gpus = placement.gpu_share(sharing)
        gpus = max(gpus, self._smallest_gpu_share)
        wanted = self._resources.model_copy(update={"gpus": gpus, "workers": workers})
        grow_to = grow_to if self._has_autoscaler else 0
        return self._with_room(placement.place(nodes, runs, demand.memory, wanted, grow_to))

    def limit_runs_per_gpu(self, limit: int) -> None:
        self._smallest_gpu_share = placement.gpu_share(limit)
        self._listener.note(f"A GPU ran out of memory. Going on with at most {limit} on each.")

    def wait_timer(self, request: ResourceRequest) -> WaitTimer:
        return WaitTimer(request, self._resources.wait_minutes, self._listener.note)

    def _start(self) -> None:
        if not ray.is_initialized():
            self._is_private = self._address == "local"
            self.enter_context(
                start_private_ray() if self._is_private else join_cluster(self._address)
            )
        self._started = True
        self._checked_node_ids.add(ray.get_runtime_context().get_node_id())
        self._has_autoscaler = not self._is_private and ray_internals.has_autoscaler()
        wanted = self._resources
        self._require_room(ResourceRequest(wanted.cpus or 1, wanted.gpus or 0, wanted.workers))
        if wanted.device != "cpu" and wanted.gpus != 0:
            self._find_gpu()

    def _find_gpu(self) -> None:
        """Ray counts the GPUs of every maker, so a worker asks PyTorch whether it can use one."""
        is_required = bool(self._resources.gpus) or self._resources.device != "auto"
        one_gpu = ResourceRequest(cpus=1, gpus=self._resources.gpus or 1)
        # Only by asking for a GPU can we learn whether an autoscaler would add one.
        if is_required:
            self._require_room(one_gpu)
        elif not wait_for_room(self.wait_timer(one_gpu), self._has_autoscaler):
            return
        self._gpu = UsableGpu("cuda")  # The worker that inspects the GPU must be given one.
        found = call_in_worker(self, inspect_gpu, self._resources.device)
        self._gpu = found if isinstance(found, UsableGpu) else None
        if not self._gpu and is_required:
            raise InputError(f"resources: the study asks for a GPU. {found}")
        if not self._gpu:
            self._listener.note(f"{found} This command uses all the CPUs instead.")

    def _with_room(self, chosen: Placement) -> Placement:
        self._require_room(ResourceRequest.for_one_job(chosen))
        return chosen._replace(device=self._gpu.device) if self._gpu and chosen.gpus else chosen

    def _require_room(self, request: ResourceRequest, may_grow: bool = False) -> None:
        if wait_for_room(self.wait_timer(request), may_grow or self._has_autoscaler):
            return
        nodes = working_nodes().values()
        sizes = sorted({f"{node.cpus} CPUs and {node.gpus} GPUs" for node in nodes})
        found = f"Its nodes have {', or '.join(sizes)}" if nodes else "No node has a CPU"
        if self._has_autoscaler:
            found += ", and its autoscaler can add none that would do"
        raise InputError(f"resources: the cluster cannot give {request}. {found}.")
