"""From stored pixels to a network's input, a batch at a time and on the device."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cxr_ray.recipes import Augmentation


def to_images(pixels_BHW: Tensor, size: int) -> Tensor:
    """From uint8 pixels to one channel of values from 0 to 1, at the given size."""
    images_B1HW = pixels_BHW.unsqueeze(1) / 255
    if images_B1HW.shape[-1] == size:
        return images_B1HW
    return F.interpolate(images_B1HW, size=(size, size), mode="bilinear", antialias=True)


def random_transforms(ranges: Augmentation, count: int, rng: np.random.Generator) -> Tensor:
    """For each image, the six numbers of a 2 × 3 affine matrix, and a factor on its brightness."""
    shift_x, shift_y, rotation, zoom, flip, shear, brightness = rng.uniform(-1, 1, (7, count))
    angle = np.radians(rotation * ranges.degrees)
    scale = 1 + zoom * ranges.zoom
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    mirror = np.where((flip < 0) & ranges.flip, -1, 1)
    shear = mirror * np.tan(np.radians(shear * ranges.shear))
    max_shift = 2 * ranges.shift  # The sampling grid spans -1 to 1.
    top_row = cos * mirror, cos * shear - sin, shift_x * max_shift
    bottom_row = sin * mirror, sin * shear + cos, shift_y * max_shift
    transforms_B7 = np.column_stack([*top_row, *bottom_row, 1 + brightness * ranges.brightness])
    return torch.tensor(transforms_B7, dtype=torch.float32)


def augment(images_B1HW: Tensor, transforms_B7: Tensor, noise: float = 0) -> Tensor:
    affine_B23 = transforms_B7[:, :6].reshape(-1, 2, 3)
    grid_BHW2 = F.affine_grid(affine_B23, list(images_B1HW.shape), align_corners=False)
    moved_B1HW = F.grid_sample(images_B1HW, grid_BHW2, padding_mode="border", align_corners=False)
    moved_B1HW *= transforms_B7[:, 6].view(-1, 1, 1, 1)
    if noise:
        moved_B1HW += noise * torch.randn_like(moved_B1HW)
    return moved_B1HW.clamp_(0, 1)
