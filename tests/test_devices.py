"""Which device the work gets, how many runs share it, and the advice when PyTorch cannot use it."""

import pytest

from cxr_ray.cluster.placement import (
    Node,
    Placement,
    TrainingDemand,
    choose_runs_per_gpu,
    gpu_share,
    place,
)
from cxr_ray.gpus import NvidiaGpu, UsableGpu, explain_nvidia_problem
from cxr_ray.study.settings import ResourceSettings

GPU_NODES = [Node(4, 0, 16e9), Node(32, 4, 64e9), Node(32, 4, 64e9)]
H100 = UsableGpu("cuda", 78e9, 132)
T4 = UsableGpu("cuda", 15e9, 40)
BATCH_32 = TrainingDemand(memory=6e9, pixels_per_batch=32 * 224**2)
CUDA_13 = ("13.0", ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120", "compute_120"])
CUDA_12 = ("12.6", ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"])


@pytest.mark.parametrize(
    ("nodes", "runs", "wanted", "expected"),
    [
        ([Node(2, 0, 16e9)], 1, {}, Placement(1, 2, 0)),
        ([Node(2, 0, 16e9)], 50, {}, Placement(2, 1, 0)),
        ([Node(16, 0, 9e9)], 50, {}, Placement(2, 8, 0)),
        ([Node(8, 0, 64e9)], 1, {"workers": 2}, Placement(1, 4, 0, 2)),
        (GPU_NODES, 50, {"gpus": 1}, Placement(8, 2, 1)),
        (GPU_NODES, 50, {"gpus": 0.4}, Placement(16, 2, 0.4)),
        (GPU_NODES, 50, {"gpus": 1, "workers": 3}, Placement(2, 2, 1, 3)),
        (GPU_NODES, 50, {"gpus": 1, "cpus": 16}, Placement(4, 16, 1)),
        (GPU_NODES, 50, {"gpus": 1, "runs_at_once": 3}, Placement(3, 2, 1)),
        (GPU_NODES, 17, {"gpus": 0}, Placement(17, 4, 0)),
    ],
)
def test_placement_fills_what_memory_and_the_settings_allow(nodes, runs, wanted, expected):
    assert place(nodes, runs, 4e9, ResourceSettings(**wanted)) == expected


@pytest.mark.parametrize(
    ("node", "gpu", "runs", "expected"),
    [
        (Node(16, 1, 128e9), H100, 50, 4),
        (Node(16, 1, 128e9), H100, 5, 3),  # Two rounds either way, and three runs are faster.
        (Node(16, 1, 128e9), H100, 1, 1),
        (Node(64, 8, 512e9), H100, 8, 1),  # Each run can have a card of its own.
        (Node(2, 1, 128e9), H100, 50, 2),
        (Node(16, 1, 128e9), H100._replace(free_memory=13e9), 50, 2),
        (Node(16, 1, 128e9), H100._replace(free_memory=1e9), 50, 1),
        (Node(16, 1, 128e9), T4, 50, 1),
    ],
)
def test_runs_share_a_card_as_far_as_it_has_room_and_they_finish_sooner(node, gpu, runs, expected):
    assert choose_runs_per_gpu([node], gpu, runs, BATCH_32, ResourceSettings()) == expected


@pytest.mark.parametrize("runs", range(1, 9))
def test_a_share_of_a_card_lets_exactly_its_runs_fit(runs):
    assert Node(64, 1, 1e12).capacity(1, gpu_share(runs)) == runs


@pytest.mark.parametrize(
    ("capability", "driver", "build", "cause", "remedy"),
    [
        (70, 580, CUDA_13, "compute capability 7.0", "whl/cu126"),
        (80, 550, CUDA_13, "driver 550 is too old", "whl/cu126"),
        (80, 470, CUDA_13, "driver 470 is too old", "Update the driver to 525"),
        (120, 580, CUDA_12, "compute capability 12.0", "force-reinstall torch torchvision`"),
        (90, 580, (None, []), "built without CUDA", "force-reinstall torch torchvision`"),
        (37, 470, CUDA_12, "compute capability 3.7", "too old for any"),
    ],
)
def test_an_unusable_card_gets_its_cause_and_a_remedy(capability, driver, build, cause, remedy):
    problem = explain_nvidia_problem(NvidiaGpu("Card", capability, driver), *build)
    assert cause in problem and remedy in problem


@pytest.mark.parametrize(
    ("capability", "driver", "build"),
    [(90, 580, CUDA_13), (89, 590, CUDA_13), (130, 600, CUDA_13), (61, 535, CUDA_12)],
)
def test_a_usable_card_gets_no_advice(capability, driver, build):
    assert explain_nvidia_problem(NvidiaGpu("Card", capability, driver), *build) is None
