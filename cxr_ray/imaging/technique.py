"""Technical statistics of an image. They tell how it was taken and saved, and not what it shows.

They are measured outside the lungs. Fine detail is measured at the file's own resolution, since
scaling would wipe out the traces of noise, blur and compression.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dctn

from cxr_ray.imaging.lungs import Lungs
from cxr_ray.imaging.markers import lung_field_mask

BLOCK = 8  # JPEG compresses squares of this side.
SAMPLES_ACROSS = 40  # At most this many blocks are taken from each row and each column.
TISSUE_LEVELS = (24, 240)  # A darker or brighter block is background, or has lost its detail.
MIN_BLOCKS = 4
LUNG_MARGIN = 1.5  # in expected errors of the locator
PERCENTILES = (1, 5, 25, 50, 75, 95, 99)
# The frequency band of each coefficient of a block's cosine transform.
BANDS = np.add.outer(np.arange(BLOCK), np.arange(BLOCK))
DETAIL_BANDS = (3, 4, 6, 8, 10, 12)
SMALL = 0.05  # It is added before a logarithm, since a flat block has no detail at all.

# What each statistic measures, in the words that the report uses.
STATISTIC_NAMES = (
    *("height", "width", "ratio of width to height"),
    *["sharpness or noise"] * len(DETAIL_BANDS),
    *["loss of fine detail"] * len(DETAIL_BANDS),
    *("JPEG blockiness", "ratio of vertical to horizontal detail"),
    *["brightness"] * len(PERCENTILES),
    *("share of black", "share of white", "roughness of the histogram"),
)


def technical_statistics(image: np.ndarray, lungs: Lungs) -> np.ndarray:
    """One value for each of `STATISTIC_NAMES`."""
    height, width = image.shape
    sizes = np.log([height, width, width / height])
    blocks_K99 = _blocks_outside_lungs(image, lungs)
    levels_K = blocks_K99.mean(axis=(1, 2))
    is_tissue_K = (levels_K > TISSUE_LEVELS[0]) & (levels_K < TISSUE_LEVELS[1])
    tissue_K99 = blocks_K99[is_tissue_K] if is_tissue_K.sum() >= MIN_BLOCKS else blocks_K99
    return np.concatenate([sizes, _fine_detail(tissue_K99), _grey_levels(blocks_K99)])


def _blocks_outside_lungs(image: np.ndarray, lungs: Lungs) -> np.ndarray:
    """Blocks on JPEG's grid, each with the first row and column of its neighbours."""
    image = np.pad(image, [(0, max(0, BLOCK + 1 - length)) for length in image.shape], "edge")
    row_step, column_step = (BLOCK * -(-side // (BLOCK * SAMPLES_ACROSS)) for side in image.shape)
    blocks = sliding_window_view(image, (BLOCK + 1, BLOCK + 1))[::row_step, ::column_step]
    is_outside = np.ones(blocks.shape[:2], bool)
    if lungs.is_chest:
        is_outside = ~lung_field_mask(lungs.separate_boxes(LUNG_MARGIN), is_outside.shape)
    return blocks[is_outside] if is_outside.any() else blocks[0]


def _fine_detail(blocks_K99: np.ndarray) -> np.ndarray:
    """The strength of each frequency band, the traces of JPEG, and the direction of the detail.

    Medians over the blocks keep an edge or a marker from counting.
    """
    levels_K99 = blocks_K99.astype(np.float32)
    sizes_K88 = np.abs(dctn(levels_K99[:, :BLOCK, :BLOCK], axes=(1, 2), norm="ortho"))
    by_band = [sizes_K88[:, band == BANDS] for band in DETAIL_BANDS]
    strengths = [np.log(np.median(sizes.mean(axis=1)) + SMALL) for sizes in by_band]
    zero_shares = [(sizes < 0.5).mean() for sizes in by_band]

    steps_down_K8 = np.abs(np.diff(levels_K99, axis=1)).mean(axis=2) + SMALL
    steps_across_K8 = np.abs(np.diff(levels_K99, axis=2)).mean(axis=1) + SMALL
    steps_K8 = steps_down_K8 + steps_across_K8
    blockiness = np.log(steps_K8[:, -1] / steps_K8.mean(axis=1)).mean()
    direction = np.median(np.log(steps_down_K8.mean(axis=1) / steps_across_K8.mean(axis=1)))
    return np.array([*strengths, *zero_shares, blockiness, direction])


def _grey_levels(blocks_K99: np.ndarray) -> np.ndarray:
    shares = np.bincount(blocks_K99.ravel(), minlength=256) / blocks_K99.size
    percentiles = np.searchsorted(np.cumsum(shares), np.array(PERCENTILES) / 100)
    # Changing the contrast of an eight-bit image leaves gaps and spikes in its histogram.
    roughness = np.abs(np.diff(shares[slice(*TISSUE_LEVELS)], 2)).sum()
    return np.array([*percentiles / 32, *np.sqrt(shares[[0, -1]]), np.log(roughness + SMALL)])
