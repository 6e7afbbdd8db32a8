"""Running a network over stored pixels, without learning."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from cxr_ray.learning.augment import to_images
from cxr_ray.learning.network import Network

# A CPU is fastest while a batch's feature maps stay in its cache; a GPU wants to be filled.
PIXELS_PER_BATCH = {"cpu": 8 * 224**2, "cuda": 256 * 224**2}


class Pixels(Protocol):
    """Square uint8 images, such as an array or memory-mapped shards."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


def logits(network: Network, pixels: Pixels, size: int) -> Tensor:
    return _in_batches(network, network, pixels, size)


def embeddings(network: Network, pixels: Pixels, size: int) -> Tensor:
    return _in_batches(network, network.embed, pixels, size)


@torch.inference_mode()
def _in_batches(
    network: Network, forward: Callable[[Tensor], Tensor], pixels: Pixels, size: int
) -> Tensor:
    network.eval()
    device = network.hardware.device
    step = max(1, PIXELS_PER_BATCH[device.type] // size**2)
    rows = np.arange(len(pixels))
    outputs = [
        forward(to_images(pixels[rows[start : start + step]], size, device))
        for start in range(0, len(rows), step)
    ]
    return torch.cat(outputs).cpu()
