"""From a decoded radiograph to the square that a network sees."""

from typing import NamedTuple

import cv2
import numpy as np

from cxr_ray.imaging.grey_levels import stretch
from cxr_ray.imaging.inpainting import inpaint
from cxr_ray.imaging.lungs import CROP_VERSION, Lungs
from cxr_ray.imaging.markers import find_markers
from cxr_ray.imaging.scaling import WHOLE_IMAGE, Box, box_slices, crop_square, shrink, to_square

CLAHE_CLIP_LIMIT = 2.0
CLAHE_TILES = (8, 8)


class Preprocessing(NamedTuple):
    """A study's `prepare` settings that decide the pixels, and the version of the lung crop."""

    size: int
    crop: str = "none"
    remove_markers: bool = False
    normalise: bool = False
    clahe: bool = False
    crop_version: str = CROP_VERSION

    def box(self, around_lungs: Box) -> Box:
        return around_lungs if self.crop == "lungs" else WHOLE_IMAGE

    def apply(self, image: np.ndarray, lungs: Lungs) -> np.ndarray:
        box = self.box(lungs.crop_box())
        pixels = crop_square(image, box, self.size)
        if self.remove_markers:
            mask = find_markers(shrink(image), lungs)
            pixels = inpaint(pixels, to_square(mask[box_slices(box, mask.shape)], self.size))
        if self.normalise:
            pixels = stretch(pixels, int(pixels.min()), int(pixels.max()))
        if self.clahe:
            pixels = cv2.createCLAHE(CLAHE_CLIP_LIMIT, CLAHE_TILES).apply(pixels)
        return pixels
