"""How many jobs run at once, and how many CPUs and GPUs each of them gets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cxr_ray.gpus import UsableGpu
from cxr_ray.study.settings import ResourceSettings

# A network on t threads runs about t**0.8 times as fast as on one (1.75 on two, as measured).
THREAD_SCALING = 0.8
MAX_THREADS = 16
THREADS_BESIDE_A_GPU = 2
# Four runs at batch 32 and 224 pixels trained a third faster than one on an H100, which has 132
# multiprocessors. Other GPUs and batches are scaled from that.
PIXELS_PER_MULTIPROCESSOR = 4 * 32 * 224**2 / 132
MAX_RUNS_PER_GPU = 8
HOST_MEMORY_BESIDE_A_GPU = 3e9


class Node(NamedTuple):
    cpus: int
    gpus: int
    memory: float

    def capacity(self, cpus: int, gpus: float) -> int:
        """How many workers of this size fit on the node. A share of a GPU cannot span two GPUs."""
        if not gpus:
            return self.cpus // cpus
        return min(self.cpus // cpus, self.gpus * workers_per_gpu(gpus))


class Placement(NamedTuple):
    jobs_at_once: int
    threads: int  # for each worker
    gpus: float  # for each worker
    workers: int = 1  # for each job
    device: str = "cpu"  # PyTorch's name for what the workers compute on


class TrainingDemand(NamedTuple):
    """What one training run asks of its device."""

    memory: float
    pixels_per_batch: int


def workers_per_gpu(gpus: float) -> int:
    return int(1 / gpus + 1e-9)


def gpu_share(runs_per_gpu: int) -> float:
    """Ray counts in ten-thousandths, so the share is rounded down to let all the runs fit."""
    return 10_000 // runs_per_gpu / 10_000


def choose_runs_per_gpu(
    nodes: Sequence[Node],
    gpu: UsableGpu,
    runs: int,
    demand: TrainingDemand,
    wanted: ResourceSettings,
) -> int:
    """The fewest runs on each GPU that still finish all `runs` in the fewest rounds."""
    limits = [
        MAX_RUNS_PER_GPU,
        round(gpu.multiprocessors * PIXELS_PER_MULTIPROCESSOR / demand.pixels_per_batch),
        int(gpu.free_memory / demand.memory),
    ]
    for node in nodes:
        if node.gpus:
            limits.append(node.cpus // node.gpus // (wanted.cpus or 1))
            limits.append(int(node.memory / node.gpus / HOST_MEMORY_BESIDE_A_GPU))
    gpu_count = max(1, sum(node.gpus for node in nodes))
    if wanted.runs_at_once:
        limits.append(math.ceil(wanted.runs_at_once / gpu_count))
    runs_for_each_gpu = math.ceil(runs / gpu_count)
    rounds = math.ceil(runs_for_each_gpu / max(1, min(limits)))
    return math.ceil(runs_for_each_gpu / rounds)


def place(
    nodes: Sequence[Node], jobs: int, memory: float, wanted: ResourceSettings, grow_to: int = 0
) -> Placement:
    """Choose the number of threads that finishes all the jobs soonest, unless `wanted` gives it.

    `memory` is what a job needs when it runs on CPUs. `grow_to` jobs are placed at once even if the
    nodes cannot hold them, so that an autoscaler sees the demand.
    """
    gpus = wanted.gpus or 0

    def with_threads(threads: int) -> Placement:
        workers = 0
        for node in nodes:
            capacity = node.capacity(threads, gpus)
            workers += capacity if gpus else min(capacity, max(1, int(node.memory / memory)))
        return Placement(min(jobs, workers // wanted.workers), threads, gpus, wanted.workers)

    def relative_duration(placement: Placement) -> float:
        rounds = math.ceil(jobs / placement.jobs_at_once) if placement.jobs_at_once else math.inf
        return float(rounds / placement.threads**THREAD_SCALING)

    if wanted.cpus:
        thread_counts = [wanted.cpus]
    elif gpus:
        shares = [node.cpus // (node.gpus * workers_per_gpu(gpus)) for node in nodes if node.gpus]
        thread_counts = [max(1, min([THREADS_BESIDE_A_GPU, *shares]))]
    else:
        thread_counts = list(range(1, min(MAX_THREADS, max(node.cpus for node in nodes)) + 1))
    best = min(map(with_threads, thread_counts), key=relative_duration)
    jobs_at_once = max(best.jobs_at_once, min(jobs, grow_to), 1)
    return best._replace(jobs_at_once=min(jobs_at_once, wanted.runs_at_once or jobs_at_once))
