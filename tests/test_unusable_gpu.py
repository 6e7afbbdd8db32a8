"""A real Ray that reports a GPU which PyTorch cannot use, as it does on a Mac."""

import os
import time
from functools import partial

import pytest
import ray
import torch
from conftest import new_cluster

from cxr_ray import InputError
from cxr_ray.cluster import cluster as cluster_module
from cxr_ray.cluster.placement import TrainingDemand
from cxr_ray.cluster.trials import TrialRunner
from cxr_ray.gpus import UsableGpu

pytestmark = [
    pytest.mark.slow,  # It cannot share the other tests' Ray.
    pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU"),
]
DEMAND = TrainingDemand(memory=1e8, pixels_per_batch=32 * 224**2)


@pytest.fixture(scope="module", autouse=True)
def ray_with_a_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ray, "init", partial(ray.init, num_cpus=3, num_gpus=1))
        with new_cluster(device="cpu") as cluster:
            cluster.nodes()
            yield


def test_all_the_cpus_are_used_instead_and_the_user_is_told(capsys):
    with new_cluster() as cluster:
        placement = cluster.place_training(1, DEMAND, grow_to=1)
    assert (placement.threads, placement.gpus, placement.device) == (3, 0, "cpu")
    assert "uses all the CPUs instead" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("resources", "cause"), [({"gpus": 1}, "finds no CUDA"), ({"device": "mps"}, "no Apple GPU")]
)
def test_a_study_that_asks_for_the_gpu_is_refused(resources, cause):
    with new_cluster(**resources) as cluster, pytest.raises(InputError, match=cause):
        cluster.nodes()


def test_running_out_of_memory_lowers_the_runs_on_a_card_and_goes_on(monkeypatch, capsys):
    monkeypatch.setattr(cluster_module, "inspect_gpu", lambda device: UsableGpu("cuda", 78e9, 132))
    outcomes, placements = {}, []

    def work(shared, job, placement, report):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
        if placement.gpus < 0.5 and job == 1:
            time.sleep(0.5)
            raise torch.OutOfMemoryError("CUDA out of memory.")
        if job == 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return job

    def place():
        placements.append(cluster.place_training(3, DEMAND, grow_to=3))
        return placements[-1]

    with new_cluster() as cluster:
        TrialRunner(
            cluster=cluster,
            work=work,
            shared=None,
            place=place,
            on_progress=print,
            on_end=outcomes.__setitem__,
        ).run(range(3))
    assert [placement.jobs_at_once for placement in placements] == [3, 2, 1]
    assert (outcomes[0].value, outcomes[1].value) == (0, 1)
    assert "Lower train.batch_size" in outcomes[2].error
    assert "Going on with at most 2" in capsys.readouterr().err
