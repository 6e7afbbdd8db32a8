"""What an image shows outside its lungs, as features for the audit's border probe.

They are plain statistics over a grid of cells, so they cost a millisecond and need no network.
"""

import warnings

import numpy as np

from cxr_ray.imaging.lungs import Lungs
from cxr_ray.imaging.markers import lung_field_mask
from cxr_ray.imaging.scaling import to_square

GRID_SIZE = 10  # cells across the image
CELL_SIZE = 16  # pixels across a cell
IS_BORDER_CELL = np.pad(np.zeros((GRID_SIZE - 2, GRID_SIZE - 2), bool), 1, constant_values=True)
IS_BORDER_CELL[1, [1, -2]] = True  # Markers are often put over the shoulders.
# Each statistic is also sorted over the cells and read at these ranks, which reveals a marker
# whichever cell it lies in.
RANKS = [0, 3, 9, 18, 28, -4, -2, -1]


def border_features(image: np.ndarray, lungs: Lungs) -> np.ndarray:
    """Statistics of the outer tenth of the image, leaving out any lung that reaches into it."""
    square = to_square(image, GRID_SIZE * CELL_SIZE).astype(np.float32)
    if lungs.is_chest:  # Lung pixels are skipped. If they were filled, their outline would show.
        square[lung_field_mask(lungs.separate_boxes(), square.shape)] = np.nan
    grid = square.reshape(GRID_SIZE, CELL_SIZE, GRID_SIZE, CELL_SIZE).swapaxes(1, 2)
    cells_KHW = grid[IS_BORDER_CELL]
    vertical_KHW = np.abs(np.diff(cells_KHW, axis=1))
    horizontal_KHW = np.abs(np.diff(cells_KHW, axis=2))
    noise_KHW = np.abs(np.diff(np.diff(cells_KHW, axis=1), axis=2))
    in_cell = (1, 2)
    # NumPy would warn of a cell that is all NaN.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        levels = [reduce(cells_KHW, in_cell) / 32 for reduce in (np.nanmean, np.nanmin, np.nanmax)]
        textures = [
            np.nanstd(cells_KHW, in_cell),
            np.nanmean(vertical_KHW, in_cell),
            np.nanmean(horizontal_KHW, in_cell),
            np.fmax(np.nanmax(vertical_KHW, in_cell), np.nanmax(horizontal_KHW, in_cell)),
            10 * np.nanmean(noise_KHW, in_cell),
        ]
        statistics_MK = np.concatenate([levels, np.log1p(textures)])
        means_M1 = np.nan_to_num(np.nanmean(statistics_MK, axis=1, keepdims=True))
    statistics_MK = np.where(np.isnan(statistics_MK), means_M1, statistics_MK)
    histogram = np.bincount(cells_KHW[~np.isnan(cells_KHW)].astype(np.uint8) // 16, minlength=16)
    shares = histogram / max(int(histogram.sum()), 1)
    parts = [statistics_MK, np.sort(statistics_MK)[:, RANKS], np.sqrt(shares)]
    return np.concatenate(parts, axis=None)
