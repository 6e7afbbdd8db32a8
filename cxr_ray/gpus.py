"""Whether PyTorch can use this machine's GPU, and what to install when it cannot."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import pynvml

OLDEST_DRIVERS = {12: 525, 13: 580}  # by the major version of CUDA
OLDEST_GPU_FOR_CUDA_12 = 50  # compute capability 5.0
OLDEST_GPU_FOR_CUDA_13 = 75
INSTALL_FOR_CUDA_13 = "pip install --force-reinstall torch torchvision"
# PyTorch 2.14 is the last release that has a build for CUDA 12.
INSTALL_FOR_CUDA_12 = (
    "pip install --force-reinstall 'torch<2.15' torchvision "
    "--index-url https://download.pytorch.org/whl/cu126"
)


class NvidiaGpu(NamedTuple):
    name: str
    capability: int  # such as 75 for compute capability 7.5
    driver: int  # the major version, such as 580


class UsableGpu(NamedTuple):
    """A GPU that PyTorch can use."""

    device: str  # "cuda", which includes AMD's GPUs under PyTorch for ROCm, or "mps"
    free_memory: float = 0
    multiprocessors: int = 0


def nvidia_gpus() -> list[NvidiaGpu]:
    """The GPUs that NVIDIA's driver reports, whether or not PyTorch can use them."""
    try:
        pynvml.nvmlInit()
        driver = int(pynvml.nvmlSystemGetDriverVersion().partition(".")[0])
        gpus = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
            gpus.append(NvidiaGpu(pynvml.nvmlDeviceGetName(handle), 10 * major + minor, driver))
        return gpus
    except pynvml.NVMLError:  # This machine has no NVIDIA driver.
        return []


def cuda_is_usable() -> bool:
    """`torch.cuda.is_available` alone is also true for a GPU that PyTorch has no kernels for."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # `explain_nvidia_problem` gives the advice.
        if not torch.cuda.is_available():
            return False
        if torch.version.hip:
            return True
        major, minor = torch.cuda.get_device_capability()
    return _has_kernels(10 * major + minor, torch.cuda.get_arch_list())


def inspect_gpu(requested_device: str) -> UsableGpu | str:
    """On a worker that Ray gave a GPU: that GPU, or the reason why PyTorch cannot use it."""
    import torch

    has_mps = torch.backends.mps.is_available()
    if requested_device == "mps":
        return UsableGpu("mps") if has_mps else "PyTorch finds no Apple GPU (MPS) here."
    if cuda_is_usable():
        free_memory, _ = torch.cuda.mem_get_info()
        multiprocessors = torch.cuda.get_device_properties().multi_processor_count
        return UsableGpu("cuda", free_memory, multiprocessors)
    if has_mps:
        return "Apple's GPU is used only with `--set resources.device=mps`."
    return find_nvidia_problem() or (
        "Ray reports a GPU, but PyTorch finds no CUDA device. An AMD GPU needs PyTorch's build "
        "for ROCm; see https://pytorch.org/get-started/locally/."
    )


def find_nvidia_problem() -> str | None:
    """What keeps the installed PyTorch from using an NVIDIA GPU of this machine, if anything."""
    import torch

    for gpu in nvidia_gpus():
        if problem := explain_nvidia_problem(gpu, torch.version.cuda, torch.cuda.get_arch_list()):
            return problem
    return None


def explain_nvidia_problem(
    gpu: NvidiaGpu, built_for_cuda: str | None, architectures: Sequence[str]
) -> str | None:
    """The cause and the remedy, given PyTorch's version of CUDA and its list of architectures."""
    capability = f"{gpu.name} has compute capability {gpu.capability / 10}"
    if gpu.capability < OLDEST_GPU_FOR_CUDA_12:
        return f"{capability}, which is too old for any current PyTorch."
    if built_for_cuda is None:
        cause = f"The installed PyTorch is built without CUDA, so it cannot use {gpu.name}."
    elif not _has_kernels(gpu.capability, architectures):
        cause = f"{capability}, which this PyTorch (for CUDA {built_for_cuda}) does not support."
    elif gpu.driver < (needed := OLDEST_DRIVERS.get(int(float(built_for_cuda)), 0)):
        cause = (
            f"NVIDIA driver {gpu.driver} is too old for this PyTorch (for CUDA {built_for_cuda}), "
            f"which needs driver {needed}."
        )
    else:
        return None

    suits_cuda_13 = gpu.capability >= OLDEST_GPU_FOR_CUDA_13 and gpu.driver >= OLDEST_DRIVERS[13]
    command = INSTALL_FOR_CUDA_13 if suits_cuda_13 else INSTALL_FOR_CUDA_12
    if gpu.driver < OLDEST_DRIVERS[12]:
        return f"{cause} Update the driver to {OLDEST_DRIVERS[12]} or later, then run `{command}`."
    return f"{cause} To use the GPU, run `{command}`."


def _has_kernels(capability: int, architectures: Sequence[str]) -> bool:
    """Code for `sm_80` runs on 8.0 to 8.9, and code for `compute_80` on every later GPU too."""
    for architecture in architectures:
        kind, _, number = architecture.partition("_")
        built_for = int(number.rstrip("af"))
        if built_for <= capability and (kind == "compute" or built_for // 10 == capability // 10):
            return True
    return False
