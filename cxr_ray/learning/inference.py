"""Running a network over stored pixels, without learning."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from cxr_ray.learning.augment import to_images
from cxr_ray.learning.network import Network

# A CPU is fastest while a batch's feature maps stay in its cache; a GPU wants to be filled.
PIXELS_PER_BATCH = {"cpu": 8 * 224**2, "mps": 32 * 224**2, "cuda": 256 * 224**2}


class Pixels(Protocol):
    """Square uint8 images, such as an array or memory-mapped shards."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


def logits(network: Network, pixels: Pixels, size: int, rows: np.ndarray | None = None) -> Tensor:
    if rows is not None and not len(rows):
        return torch.empty(0, network.classifier.out_features)
    return _in_batches(network, network, pixels, size, rows)


def embeddings(network: Network, pixels: Pixels, size: int) -> Tensor:
    return _in_batches(network, network.embed, pixels, size)


def feature_maps(network: Network, pixels: Pixels, size: int) -> Tensor:
    return _in_batches(network, network.maps, pixels, size)


@torch.inference_mode()
def logits_from(network: Network, embeddings_ND: Tensor) -> Tensor:
    return network.eval().head(embeddings_ND.to(network.hardware.device)).cpu()


def grad_cam(network: Network, maps_NDHW: Tensor) -> Tensor:
    """A heat map for each image and class: the last feature maps, weighted by their gradients."""
    embeddings_ND = maps_NDHW.mean(dim=(2, 3)).to(network.hardware.device)
    gradients_NCD = torch.func.vmap(torch.func.jacrev(network.eval().head))(embeddings_ND)
    return torch.einsum("ncd,ndhw->nchw", gradients_NCD.detach().cpu(), maps_NDHW).relu()


@torch.inference_mode()
def _in_batches(
    network: Network,
    forward: Callable[[Tensor], Tensor],
    pixels: Pixels,
    size: int,
    rows: np.ndarray | None = None,
) -> Tensor:
    network.eval()
    device = network.hardware.image_device
    step = max(1, PIXELS_PER_BATCH[network.hardware.device.type] // size**2)
    rows = np.arange(len(pixels)) if rows is None else rows
    outputs = [
        forward(to_images(torch.from_numpy(pixels[rows[start : start + step]]).to(device), size))
        for start in range(0, len(rows), step)
    ]
    return torch.cat(outputs).cpu()
