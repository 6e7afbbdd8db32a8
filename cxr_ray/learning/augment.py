"""From stored pixels to network input, a batch at a time and on the device."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cxr_ray.learning.recipes import Augmentation


def to_images(pixels_BHW: Tensor, size: int) -> Tensor:
    images_B1HW = pixels_BHW.unsqueeze(1) / 255
    if images_B1HW.shape[-1] == size:
        return images_B1HW
    return F.interpolate(images_B1HW, size=(size, size), mode="bilinear", antialias=True)


def draw_changes(ranges: Augmentation, count: int, rng: np.random.Generator) -> Tensor:
    """Each image's own shift, turn, zoom, flip and shear as a 2 × 3 matrix, and its brightness."""
    across, down, turn, zoom, side, slant, light = rng.uniform(-1, 1, (7, count))
    angle, scale = np.radians(turn * ranges.degrees), 1 + zoom * ranges.zoom
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    mirror = np.where((side < 0) & ranges.flip, -1, 1)
    shear = mirror * np.tan(np.radians(slant * ranges.shear))
    reach = 2 * ranges.shift  # the sampling grid spans -1 to 1
    top = cos * mirror, cos * shear - sin, across * reach
    bottom = sin * mirror, sin * shear + cos, down * reach
    changes_B7 = np.column_stack([*top, *bottom, 1 + light * ranges.brightness])
    return torch.tensor(changes_B7, dtype=torch.float32)


def augment(images_B1HW: Tensor, changes_B7: Tensor, noise: float = 0) -> Tensor:
    affine_B23 = changes_B7[:, :6].reshape(-1, 2, 3)
    grid_BHW2 = F.affine_grid(affine_B23, list(images_B1HW.shape), align_corners=False)
    moved_B1HW = F.grid_sample(images_B1HW, grid_BHW2, padding_mode="border", align_corners=False)
    moved_B1HW *= changes_B7[:, 6].view(-1, 1, 1, 1)
    if noise:
        moved_B1HW += noise * torch.randn_like(moved_B1HW)
    return moved_B1HW.clamp_(0, 1)
