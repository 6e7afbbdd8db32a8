"""From a file's grey levels to eight bits."""

import cv2
import numpy as np


def to_uint8(image: np.ndarray) -> np.ndarray:
    """Scale by the bits in use, which files seldom state. Stretch data that fills under half."""
    if image.dtype == np.uint8:
        return image
    if image.dtype == np.uint16 and image.max() == 65535:
        brightest = image.max(where=image < 65535, initial=0)
        if 0 < brightest < 2**14:  # text burnt in at full white, over a film of fewer bits
            image = np.minimum(image, brightest)
    low, high = image.min().item(), image.max().item()
    if image.dtype.kind == "f":
        black, white = (0, 1) if 0 <= low <= high <= 1 else (low, high)
    else:
        top = 2 ** max(7 if low < 0 else 8, max(high, -low - 1).bit_length())
        black, white = (-top if 2 * low < -top else min(low, 0)), top - 1
    fills_half = 2 * (high - low) >= white - black
    return scaled(image, black, white) if fills_half else scaled(image, low, high)


def scaled(image: np.ndarray, black: float, white: float) -> np.ndarray:
    """For values from `black` to `white`."""
    gain = 255 / ((white - black) or 1)
    values = image if image.dtype in (np.uint8, np.uint16, np.int16) else image.astype(np.float64)
    return cv2.convertScaleAbs(values, alpha=gain, beta=-black * gain)
