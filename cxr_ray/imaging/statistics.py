"""The features of an image that the audit's probes read, packed into one row for the store."""

from typing import NamedTuple

import numpy as np

from cxr_ray.imaging.border import border_features
from cxr_ray.imaging.lungs import Lungs
from cxr_ray.imaging.scaling import shrink
from cxr_ray.imaging.sharp_edges import GRID_SIZE, edge_strengths
from cxr_ray.imaging.technique import STATISTIC_NAMES, technical_statistics

STATISTICS_VERSION = 2  # Raise it when any statistic changes, to invalidate stored ones.


class ImageStatistics(NamedTuple):
    border_ND: np.ndarray
    technical_ND: np.ndarray
    edges_NHW: np.ndarray

    @classmethod
    def from_rows(cls, rows_ND: np.ndarray) -> "ImageStatistics":
        """Unpack the results of `image_statistics` for N images."""
        cells = GRID_SIZE**2
        edges, technical, border = np.split(rows_ND, [cells, cells + len(STATISTIC_NAMES)], axis=1)
        return cls(border, technical, edges.reshape(-1, GRID_SIZE, GRID_SIZE))


def image_statistics(image: np.ndarray, lungs: Lungs) -> np.ndarray:
    small = shrink(image)
    parts = [
        edge_strengths(small, lungs),
        technical_statistics(image, lungs),
        border_features(small, lungs),
    ]
    return np.concatenate(parts, axis=None).astype(np.float16)
