"""Converting a file's grey levels to eight bits."""

import cv2
import numpy as np


def to_uint8(image: np.ndarray) -> np.ndarray:
    """Scale by the number of bits that the values use, since files seldom state it.

    An image that fills less than half of that range is stretched to all of it.
    """
    if image.dtype == np.uint8:
        return image
    if image.dtype == np.uint16 and image.max() == 65535:
        brightest = image.max(where=image < 65535, initial=0)
        if 0 < brightest < 2**14:  # Text is burnt in at full white, over an image of fewer bits.
            image = np.minimum(image, brightest)
    low, high = image.min().item(), image.max().item()
    if image.dtype.kind == "f":
        black, white = (0, 1) if 0 <= low <= high <= 1 else (low, high)
    else:
        bits = max(7 if low < 0 else 8, max(high, -low - 1).bit_length())
        uses_signed_range = 2 * low < -(2**bits)
        black = -(2**bits) if uses_signed_range else min(low, 0)
        white = 2**bits - 1
    fills_half = 2 * (high - low) >= white - black
    return stretch(image, black, white) if fills_half else stretch(image, low, high)


def stretch(image: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map `black` to 0 and `white` to 255. All the values must lie between the two."""
    gain = 255 / ((white - black) or 1)
    values = image if image.dtype in (np.uint8, np.uint16, np.int16) else image.astype(np.float64)
    return cv2.convertScaleAbs(values, alpha=gain, beta=-black * gain)
