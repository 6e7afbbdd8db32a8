"""Filling in markers, CoVScreen's fourth step, so that the patch is no new marker."""

import cv2
import numpy as np

GRAIN_WIDTH = 1.5  # pixels; detail finer than this is borrowed
RING = 5


def inpaint(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Telea's method gives the shading. It is too smooth, so the grain comes from close by."""
    result = image.copy()
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(mask)
    for label in range(1, count):
        x, y, width, height, _ = boxes[label]
        reach = min(width, height) + RING
        near = np.s_[max(y - reach, 0) : y + height + reach, max(x - reach, 0) : x + width + reach]
        _fill(result[near], mask[near], labels[near] == label, reach - RING)
    return result


def _fill(image: np.ndarray, mask: np.ndarray, hole: np.ndarray, step: int) -> None:
    filled = cv2.inpaint(image, mask, 2, cv2.INPAINT_TELEA).astype(np.float32)
    shading = cv2.GaussianBlur(filled, (0, 0), GRAIN_WIDTH)
    grain = filled - shading
    ring = (cv2.dilate(hole.astype(np.uint8), np.ones((2 * RING - 1,) * 2, np.uint8)) > 0) & (
        mask == 0
    )
    if not ring.any():
        return
    roughness = np.abs(grain[ring]).mean()
    grain = np.where(mask > 0, np.nan, grain.clip(-3 * roughness, 3 * roughness))
    padded, (rows, columns) = np.pad(grain, step, constant_values=np.nan), np.nonzero(hole)
    shifts = ((0, step), (2 * step, step), (step, 0), (step, 2 * step))
    donors = [padded[rows + down, columns + across] for down, across in shifts]
    donor = min(
        donors, key=lambda d: np.nan_to_num(abs(np.abs(d) - roughness), nan=3 * roughness).mean()
    )
    # Where the donor runs off the image or into a marker, the ring's own grain stands in.
    donor = np.where(np.isnan(donor), np.resize(grain[ring], len(donor)), donor)
    image[hole] = np.clip(np.rint(shading[hole] + donor), 0, 255)
