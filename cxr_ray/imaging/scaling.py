"""Making large images small, quickly."""

import cv2
import numpy as np

from cxr_ray.imaging.decode import to_square
from cxr_ray.imaging.lungs import Box, region

WORKING_SIDE = 640


def reduced(image: np.ndarray, side: int = WORKING_SIDE) -> np.ndarray:
    """Halve an image until it fits, which is many times faster than scaling by any other factor."""
    while max(image.shape) > side and min(image.shape) > 1:
        height, width = (length // 2 for length in image.shape)
        even = image[: 2 * height, : 2 * width]
        image = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
    return image


def cropped(image: np.ndarray, box: Box, size: int) -> np.ndarray:
    return to_square(reduced(image[region(box, image.shape)], 3 * size), size)
