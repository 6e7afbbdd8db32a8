"""Which process gets the work for a GPU. Ray is told of GPUs that need not exist."""

import os
from functools import partial

import pyarrow as pa
import pytest
import ray
from conftest import new_cluster

from cxr_ray.cluster import cluster as cluster_module
from cxr_ray.cluster.calls import call_in_worker, map_in_workers
from cxr_ray.cluster.stream import stream_batches
from cxr_ray.gpus import UsableGpu

pytestmark = pytest.mark.slow  # It cannot share the other tests' Ray.


@pytest.mark.parametrize("gpus", [1, 2])
def test_one_process_does_the_work_of_all_stages_only_if_there_is_one_gpu(gpus, monkeypatch):
    monkeypatch.setattr(ray, "init", partial(ray.init, num_cpus=3, num_gpus=gpus))
    monkeypatch.setattr(cluster_module, "inspect_gpu", lambda device: UsableGpu("cuda", 78e9, 132))

    def process(*arguments):
        assert os.environ["CUDA_VISIBLE_DEVICES"]
        return os.getpid()

    class Network:
        def __init__(self, placement):
            assert placement.device == "cuda"

        def __call__(self, batch):
            return batch.append_column("process", pa.repeat(process(), len(batch)))

    with new_cluster() as cluster:
        first = call_in_worker(cluster, process)
        rows = pa.table({"row": range(300)})
        streamed = pa.concat_tables(stream_batches(cluster, rows, lambda x: x, Network, ()))
        later = {*streamed["process"].to_pylist(), call_in_worker(cluster, process)}
        if gpus == 1:
            later |= set(map_in_workers(cluster, process, None, range(2), cluster.place(1)))
    assert sorted(streamed["row"].to_pylist()) == list(range(300))
    assert later == {first} if gpus == 1 else first not in later
