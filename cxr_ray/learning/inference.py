"""Running a network over stored pixels, batch by batch and without gradients."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from cxr_ray.learning.augment import to_images
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.dataset import Arrays
from cxr_ray.learning.hardware import Hardware

# A CPU is fastest while a batch's feature maps fit in its cache, but a GPU needs large batches.
PIXELS_PER_BATCH = {"cpu": 8 * 224**2, "mps": 32 * 224**2, "cuda": 256 * 224**2}


def batch_rows(rows: np.ndarray, size: int, hardware: Hardware) -> Iterator[np.ndarray]:
    batch_size = max(1, PIXELS_PER_BATCH[hardware.device.type] // size**2)
    return (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))


def to_network_input(stored: np.ndarray, size: int, hardware: Hardware) -> Tensor:
    """Pixels become images of this size. The activations of shared stages stay as they are."""
    batch = torch.from_numpy(stored).to(hardware.image_device)
    return to_images(batch, size) if batch.dtype == torch.uint8 else batch


def input_batches(
    inputs: Arrays, size: int, hardware: Hardware, rows: np.ndarray | None = None
) -> Iterator[Tensor]:
    for part in batch_rows(np.arange(len(inputs)) if rows is None else rows, size, hardware):
        yield to_network_input(inputs[part], size, hardware)


@torch.inference_mode()
def logits(
    network: Classifier, inputs: Arrays, size: int, rows: np.ndarray | None = None
) -> Tensor:
    batches = list(map(network.eval(), input_batches(inputs, size, network.hardware, rows)))
    return torch.cat(batches).cpu() if batches else torch.empty(0, network.classifier.out_features)


@torch.inference_mode()
def embeddings(network: Classifier, pixels: Arrays, size: int) -> Tensor:
    batches = input_batches(pixels, size, network.hardware)
    return torch.cat(list(map(network.eval().embed, batches))).cpu()
