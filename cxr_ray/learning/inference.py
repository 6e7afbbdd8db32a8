"""Running a network over stored pixels, batch by batch and without gradients."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from cxr_ray.learning.augment import to_images
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.dataset import Pixels
from cxr_ray.learning.hardware import Hardware

# A CPU is fastest while a batch's feature maps fit in its cache, but a GPU needs large batches.
PIXELS_PER_BATCH = {"cpu": 8 * 224**2, "mps": 32 * 224**2, "cuda": 256 * 224**2}


def image_batches(
    pixels: Pixels, size: int, hardware: Hardware, rows: np.ndarray | None = None
) -> Iterator[Tensor]:
    batch_size = max(1, PIXELS_PER_BATCH[hardware.device.type] // size**2)
    rows = np.arange(len(pixels)) if rows is None else rows
    for start in range(0, len(rows), batch_size):
        pixels_BHW = torch.from_numpy(pixels[rows[start : start + batch_size]])
        yield to_images(pixels_BHW.to(hardware.image_device), size)


@torch.inference_mode()
def logits(
    network: Classifier, pixels: Pixels, size: int, rows: np.ndarray | None = None
) -> Tensor:
    batches = list(map(network.eval(), image_batches(pixels, size, network.hardware, rows)))
    return torch.cat(batches).cpu() if batches else torch.empty(0, network.classifier.out_features)


@torch.inference_mode()
def embeddings(network: Classifier, pixels: Pixels, size: int) -> Tensor:
    batches = image_batches(pixels, size, network.hardware)
    return torch.cat(list(map(network.eval().embed, batches))).cpu()
