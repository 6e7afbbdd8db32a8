"""The device of this process, and the precision that is fastest on it."""

from dataclasses import dataclass

import torch

from cxr_ray.gpus import cuda_is_usable


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str  # "float32" or "bfloat16"

    @classmethod
    def detect(cls, precision: str = "auto", device: str = "auto") -> "Hardware":
        if device == "auto":
            device = "cuda" if cuda_is_usable() else "cpu"
        if precision == "auto":
            precision = "bfloat16" if has_native_bfloat16(device) else "float32"
        return cls(torch.device(device), precision)

    def __str__(self) -> str:
        return f"{self.name}, {self.precision}"

    @property
    def name(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        if self.device.type == "mps":
            return "Apple GPU (MPS)"
        return f"CPU ({torch.cpu.get_capabilities().get('cpu_name') or 'unknown model'})"

    @property
    def has_cuda_graphs(self) -> bool:
        """PyTorch for ROCm calls AMD's GPUs "cuda" too, but our graphs are untried there."""
        return self.device.type == "cuda" and not torch.version.hip

    @property
    def memory_format(self) -> torch.memory_format:
        """MPS has had wrong gradients for batch norm in the channels-last format."""
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    @property
    def image_device(self) -> torch.device:
        """Where images are resized and augmented. MPS lacks some of the operators for that."""
        return torch.device("cpu") if self.device.type == "mps" else self.device

    def autocast(self) -> torch.autocast:
        enabled = self.precision == "bfloat16"
        return torch.autocast(
            self.device.type, dtype=torch.bfloat16, enabled=enabled, cache_enabled=False
        )


def has_native_bfloat16(device: str) -> bool:
    """Emulated bfloat16 works everywhere, but is several times slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def release_gpu_memory() -> dict[str, int]:
    """Hand cached memory back for the other runs on the GPU. Returns the run's use, in bytes."""
    if not torch.cuda.is_initialized():
        return {}
    torch.cuda.empty_cache()
    usage = {"peak": torch.cuda.max_memory_reserved(), "at_end": torch.cuda.memory_reserved()}
    torch.cuda.reset_peak_memory_stats()
    return usage
