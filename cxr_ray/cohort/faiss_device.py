"""Moving FAISS's work to the GPU, where there is one that it can use."""

from functools import cache
from typing import Any

from cxr_ray.gpus import nvidia_gpus

# The faiss-gpu wheel has kernels from compute capability 7.0. On an older GPU it aborts.
OLDEST_GPU = 70


def on_best_device(index: Any) -> Any:
    """A copy of the index on this process's GPU, or the index itself if there is no such GPU."""
    import faiss

    resources = gpu_resources()
    return faiss.index_cpu_to_gpu(resources, 0, index) if resources else index


@cache
def gpu_resources() -> Any:
    """FAISS's handle on the GPU, or None. It must outlive every index, so it is kept."""
    import faiss

    if faiss.get_num_gpus() and all(gpu.capability >= OLDEST_GPU for gpu in nvidia_gpus()):
        return faiss.StandardGpuResources()
    return None
