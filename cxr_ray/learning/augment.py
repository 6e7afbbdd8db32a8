"""From stored pixels to network input, a batch at a time and on the device."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cxr_ray.learning.recipes import Augmentation


def to_images(pixels_BHW: np.ndarray, size: int, device: torch.device) -> Tensor:
    images_B1HW = torch.tensor(pixels_BHW, device=device).unsqueeze(1) / 255
    if images_B1HW.shape[-1] == size:
        return images_B1HW
    return F.interpolate(images_B1HW, size=(size, size), mode="bilinear", antialias=True)


def augment(images_B1HW: Tensor, ranges: Augmentation, rng: np.random.Generator) -> Tensor:
    """Give each image its own shift, turn, zoom, flip, shear, brightness and noise."""
    draws = torch.from_numpy(rng.uniform(-1, 1, (6, len(images_B1HW)))).to(images_B1HW)
    across, down, turn, zoom, side, light = draws
    angle = turn * math.radians(ranges.degrees)
    scale = 1 + zoom * ranges.zoom
    cos, sin = scale * angle.cos(), scale * angle.sin()
    mirror = torch.where((side < 0) & ranges.flip, -1.0, 1.0)
    reach = 2 * ranges.shift  # the sampling grid spans -1 to 1
    entries = [cos * mirror, -sin, across * reach, sin * mirror, cos, down * reach]
    affine_B23 = torch.stack(entries, dim=1).view(-1, 2, 3)
    if ranges.shear:
        slant = np.tan(np.radians(ranges.shear) * rng.uniform(-1, 1, (len(images_B1HW), 1)))
        affine_B23[:, :, 1] += affine_B23[:, :, 0] * torch.from_numpy(slant).to(images_B1HW)
    grid_BHW2 = F.affine_grid(affine_B23, list(images_B1HW.shape), align_corners=False)
    moved_B1HW = F.grid_sample(images_B1HW, grid_BHW2, padding_mode="border", align_corners=False)
    moved_B1HW *= (1 + light * ranges.brightness).view(-1, 1, 1, 1)
    if ranges.noise:
        moved_B1HW += ranges.noise * torch.randn_like(moved_B1HW)
    return moved_B1HW.clamp_(0, 1)
