"""Grid features: a frozen network's maps at several depths, each averaged to a 4 × 4 grid.

A usual embedding averages the last map over the whole image, and so forgets where things are. The
crop to the lungs lines chests up, so each cell of a grid holds about the same anatomy in all.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

# Users' stored models depend on exactly these features.
GRID_SIDE = 4
MAX_MAPS = 4
MAX_CHANNELS_PER_MAP = 128


def grid_features(stage_maps: Sequence[Tensor]) -> Tensor:
    """For each image, a row for each of the G cells, with K features from all the maps."""
    parts = []
    for maps_BDHW in stage_maps[-MAX_MAPS:]:
        channels, height, width = map(int, maps_BDHW.shape[1:])
        positions_BPD = maps_BDHW.permute(0, 2, 3, 1).flatten(1, 2).float()
        cells_BGD = positions_BPD.new_tensor(_cell_weights(height, width)) @ positions_BPD
        if channels > MAX_CHANNELS_PER_MAP:
            cells_BGD = cells_BGD @ cells_BGD.new_tensor(_random_projection(channels))
        parts.append(cells_BGD)
    return torch.cat(parts, dim=2)


@cache
def _cell_weights(height: int, width: int) -> np.ndarray:
    """The share of each cell's area that each position of a map covers.

    PyTorch's adaptive pooling cannot be exported to ONNX for every size of map.
    """

    def along_one_side(length: int) -> np.ndarray:
        fine = np.repeat(np.eye(length, dtype=np.float32), GRID_SIDE, axis=0)
        return fine.reshape(GRID_SIDE, length, length).mean(axis=1)

    return np.kron(along_one_side(height), along_one_side(width))


@cache
def _random_projection(channels: int) -> np.ndarray:
    """Fewer channels make the fit much cheaper, and hardly less accurate.

    Model files do not hold the matrix. NumPy promises never to change `RandomState`'s numbers.
    """
    signs = np.random.RandomState(channels).choice([-1, 1], (channels, MAX_CHANNELS_PER_MAP))
    return (signs / np.sqrt(channels)).astype(np.float32)
