"""From a decoded radiograph to the square that a network sees."""

import cv2
import numpy as np

from cxr_ray.imaging.decode import to_square
from cxr_ray.imaging.inpainting import inpaint
from cxr_ray.imaging.levels import scaled
from cxr_ray.imaging.lungs import LOCATOR, WHOLE_IMAGE, Box, Lungs, region
from cxr_ray.imaging.markers import find_markers
from cxr_ray.study.settings import Prepare
from cxr_ray.study.storage import key_of

# Part of every key that depends on pixels. Raise the number whenever a file could give other ones.
IMAGING_VERSION = f"1-{key_of(LOCATOR.read_bytes())[:8]}"
WORKING_SIDE = 640
CLAHE_LIMIT, CLAHE_TILES = 2.0, (8, 8)


def reduced(image: np.ndarray, side: int = WORKING_SIDE) -> np.ndarray:
    """Halve an image until it fits, which is many times faster than scaling by any other factor."""
    while max(image.shape) > side and min(image.shape) > 1:
        height, width = (length // 2 for length in image.shape)
        even = image[: 2 * height, : 2 * width]
        image = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
    return image


def crop_box(around_lungs: Box, settings: Prepare) -> Box:
    return around_lungs if settings.crop == "lungs" else WHOLE_IMAGE


def prepare_image(image: np.ndarray, lungs: Lungs, settings: Prepare, size: int) -> np.ndarray:
    """Crop, scale, remove markers, normalise and equalise, each as far as `settings` ask."""
    box = crop_box(lungs.crop, settings)
    pixels = to_square(reduced(image[region(box, image.shape)], 3 * size), size)
    if settings.remove_markers:
        mask = find_markers(reduced(image), lungs)
        pixels = inpaint(pixels, to_square(mask[region(box, mask.shape)], size))
    if settings.normalise:
        pixels = scaled(pixels, int(pixels.min()), int(pixels.max()))
    if settings.clahe:
        pixels = cv2.createCLAHE(CLAHE_LIMIT, CLAHE_TILES).apply(pixels)
    return pixels
