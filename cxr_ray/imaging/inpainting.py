"""Filling in markers, which is CoVScreen's fourth step, so that the patch is not a new marker."""

import cv2
import numpy as np

NOISE_SIGMA = 1.5  # in pixels. Detail finer than this counts as the image's noise.
RING_WIDTH = 5  # The noise level is measured this far around a marker.


def inpaint(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Telea's method gives the shading. That alone is too smooth, so nearby noise is added."""
    result = image.copy()
    count, markers, boxes, _ = cv2.connectedComponentsWithStats(mask)
    for marker in range(1, count):
        x, y, width, height, _ = boxes[marker]
        thickness = min(width, height)
        pad = thickness + RING_WIDTH
        near = np.s_[max(y - pad, 0) : y + height + pad, max(x - pad, 0) : x + width + pad]
        _fill_in_place(result[near], mask[near], markers[near] == marker, thickness)
    return result


def _fill_in_place(image: np.ndarray, mask: np.ndarray, hole: np.ndarray, distance: int) -> None:
    """Fill one marker, `hole`, with the noise from `distance` pixels above, below or beside it."""
    filled = cv2.inpaint(image, mask, 2, cv2.INPAINT_TELEA).astype(np.float32)
    shading = cv2.GaussianBlur(filled, (0, 0), NOISE_SIGMA)
    noise = filled - shading
    kernel = np.ones((2 * RING_WIDTH - 1, 2 * RING_WIDTH - 1), np.uint8)
    ring = (cv2.dilate(hole.astype(np.uint8), kernel) > 0) & (mask == 0)
    if not ring.any():
        return
    level = np.abs(noise[ring]).mean()
    noise = np.where(mask > 0, np.nan, noise.clip(-3 * level, 3 * level))
    padded = np.pad(noise, distance, constant_values=np.nan)
    rows, columns = np.nonzero(np.pad(hole, distance))
    shifts = ((-distance, 0), (distance, 0), (0, -distance), (0, distance))
    patches = [padded[rows + down, columns + across] for down, across in shifts]
    mismatches = [np.nan_to_num(abs(abs(patch) - level), nan=3 * level).mean() for patch in patches]
    patch = patches[np.argmin(mismatches)]
    # Where that patch runs off the image or into a marker, the ring's own noise is used.
    patch = np.where(np.isnan(patch), np.resize(noise[ring], len(patch)), patch)
    image[hole] = np.clip(np.rint(shading[hole] + patch), 0, 255)
