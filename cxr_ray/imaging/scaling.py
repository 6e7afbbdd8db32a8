"""Cutting a box out of an image, and making large images small, quickly."""

import cv2
import numpy as np

Box = tuple[float, float, float, float]  # x0, y0, x1, y1 as fractions of the width and the height
WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)
WORKING_SIZE = 640


def box_slices(box: Box | np.ndarray, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """The rows and columns that a box touches, and at least one of each."""
    x0, y0, x1, y1 = box
    height, width = shape
    top, left = min(int(y0 * height), height - 1), min(int(x0 * width), width - 1)
    bottom, right = int(np.ceil(y1 * height)), int(np.ceil(x1 * width))
    return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))


def to_square(image: np.ndarray, size: int) -> np.ndarray:
    method = cv2.INTER_AREA if min(image.shape) >= size else cv2.INTER_LINEAR
    return cv2.resize(image, (size, size), interpolation=method)


def shrink(image: np.ndarray, side: int = WORKING_SIZE) -> np.ndarray:
    """Halve an image until it fits, which is many times faster than scaling by any other factor."""
    while max(image.shape) > side and min(image.shape) > 1:
        height, width = (length // 2 for length in image.shape)
        even = image[: 2 * height, : 2 * width]
        image = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
    return image


def crop_square(image: np.ndarray, box: Box, size: int) -> np.ndarray:
    return to_square(shrink(image[box_slices(box, image.shape)], 3 * size), size)
