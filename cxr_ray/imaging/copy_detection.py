"""Whether two files show the same exposure, however each was cropped, scaled and windowed.

Two images of one patient share their outline and bones. Only copies share their fine detail all
over the lungs, because no two exposures lay the ribs over the vessels in the same way.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cxr_ray.imaging.lungs import Lungs
from cxr_ray.imaging.scaling import WHOLE_IMAGE, box_slices, to_square

THUMBNAIL_VERSION = 3  # Raise it when thumbnails or their notes change, to invalidate stored ones.
THUMBNAIL_SIZE = 128
FFT_WINDOW = np.outer(np.hanning(32) ** 0.5, np.hanning(32) ** 0.5)
BLOCKS = 6  # across a thumbnail
# Alignment goes from coarse to fine. Each size has the correlation below which it gives up.
MIN_CORRELATION_BY_SIZE = {32: 0.7, 64: 0.7, 128: 0.0}
ALIGNMENT_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)


def lung_thumbnail(image: np.ndarray, lungs: Lungs) -> np.ndarray:
    """A small square of the lungs alone, which lines copies up and leaves burnt-in text out."""
    box = lungs.joint_box() if lungs.is_chest else WHOLE_IMAGE
    return to_square(image[box_slices(box, image.shape)], THUMBNAIL_SIZE)


def descriptor(thumbnail: np.ndarray) -> np.ndarray:
    """A vector that lies close to those of the image's copies, for a nearest-neighbour search.

    It holds the low spatial frequencies of each quarter, which a small shift does not change.
    """
    quarters = sliding_window_view(_high_pass(to_square(thumbnail, 48), 2), (32, 32))[::16, ::16]
    spectra = np.abs(np.fft.rfft2(quarters * FFT_WINDOW))[..., np.r_[0:9, -8:0], :9]
    return np.sqrt(spectra).astype(np.float32).ravel()


def mirrored_descriptors(descriptors_ND: np.ndarray) -> np.ndarray:
    """The descriptors of the same images flipped from left to right.

    The left and right quarters swap places, and the vertical frequencies change sign.
    """
    spectra = descriptors_ND.reshape(-1, 2, 2, 17, 9)
    return spectra[:, :, ::-1, -np.arange(17)].reshape(descriptors_ND.shape)


def detail_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Align two thumbnails, and return the lower quartile of their blocks' correlations."""
    affine = _align(first, second)
    if affine is None:
        return 0.0
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    shape = second.shape
    second = cv2.warpAffine(second, affine, shape, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    overlap = cv2.warpAffine(np.ones(shape, np.float32), affine, shape, flags=flags)

    def detail(image: np.ndarray) -> np.ndarray:
        # The blur removes JPEG noise, which differs between copies.
        return _high_pass(cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.7), 1)

    def block_means(values: np.ndarray | int) -> np.ndarray:
        return cv2.resize(values * overlap, (BLOCKS, BLOCKS), interpolation=cv2.INTER_AREA)

    first, second = detail(first), detail(second)
    norms = np.sqrt(np.abs(block_means(first**2) * block_means(second**2)) + 1e-6)
    correlations = (block_means(first * second) / norms)[block_means(1) > 0.5]
    return float(np.quantile(correlations, 0.25)) if len(correlations) >= BLOCKS**2 / 2 else 0.0


def _align(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """The affine map from the first thumbnail to the second, or None if they do not match."""
    affine: np.ndarray = np.eye(2, 3, dtype=np.float32)
    for size, min_correlation in MIN_CORRELATION_BY_SIZE.items():
        affine[:, 2] *= 2  # Each size is twice the one before, and so is the shift in pixels.
        fixed, moving = (_high_pass(to_square(image, size), 2) for image in (first, second))
        mask = np.ones_like(fixed, np.uint8)
        try:
            correlation, affine = cv2.findTransformECC(
                fixed, moving, affine, cv2.MOTION_AFFINE, ALIGNMENT_STOP, mask, 3
            )
        except cv2.error:  # The search diverged.
            return None
        if correlation < min_correlation:
            return None
    return affine


def _high_pass(image: np.ndarray, sigma: float) -> np.ndarray:
    """Detail at an even local contrast, so that windowing has no effect and no edge dominates."""
    values = image.astype(np.float32)
    values -= cv2.GaussianBlur(values, (0, 0), sigma)
    return values / np.sqrt(cv2.GaussianBlur(values * values, (0, 0), 2 * sigma) + 0.25)
