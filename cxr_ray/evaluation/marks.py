"""The mark probe: the one place in the image whose sharp edges predict a class best.

A burnt-in word or a plate shows in one place, which a probe over all the cells would blur. So this
probe chooses a single window, on the training folds, and scores an image by its edges there.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.imaging.scaling import Box
from cxr_ray.imaging.sharp_edges import GRID_SIZE


class Window(NamedTuple):
    """A rectangle of cells. Its strength is that of its strongest cell."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def box(self) -> Box:
        left, top, right, bottom = (edge / GRID_SIZE for edge in self)
        return left, top, right, bottom


def _squares(side: int) -> list[Window]:
    starts = range(GRID_SIZE - side + 1)
    return [Window(left, top, left + side, top + side) for top in starts for left in starts]


# Single cells find a fixed mark, and squares of nine one that moves a little. The last two windows
# find a mark that can be anywhere, and leave out the rim, where most films have their side marker.
WINDOWS = [*_squares(1), *_squares(3), Window(3, 3, 17, 17), Window(2, 4, 18, 18)]
NEAR_TIE = 0.01  # in AUROC


def window_ranks(edges_NHW: np.ndarray) -> np.ndarray:
    """Each image's rank among all the images, from -0.5 to 0.5, in each of the M `WINDOWS`."""
    edges_HWN = np.ascontiguousarray(np.moveaxis(edges_NHW, 0, 2), np.float32)
    ranks_NM = np.empty((len(edges_NHW), len(WINDOWS)), np.float32, order="F")
    for column, (left, top, right, bottom) in enumerate(WINDOWS):
        ranks_NM[:, column] = pd.Series(edges_HWN[top:bottom, left:right].max(axis=(0, 1))).rank()
    ranks_NM -= (len(ranks_NM) + 1) / 2
    ranks_NM /= len(ranks_NM)
    return ranks_NM


def best_window(edges_NHW: np.ndarray, labels_N: np.ndarray) -> Window:
    """Of the windows that separate the labels about equally well, the one that differs most."""
    separations_M = np.abs(_separations(window_ranks(edges_NHW), labels_N[:, None]))[0]
    means = [edges_NHW[labels_N == label].mean(axis=0, dtype=float) for label in (0, 1)]
    differences_HW = np.abs(means[1] - means[0])
    candidates = compress(WINDOWS, separations_M >= separations_M.max() - NEAR_TIE)
    return max(candidates, key=lambda x: differences_HW[x.top : x.bottom, x.left : x.right].mean())


def mark_scores(ranks_NM: np.ndarray, labels_NC: np.ndarray, folds_N: np.ndarray) -> np.ndarray:
    """Each image's rank in the window that the other folds chose for each class."""
    scores_NC = np.zeros(labels_NC.shape)
    for fold in np.unique(folds_N):
        is_test_N = folds_N == fold
        separations_CM = _separations(ranks_NM, np.where(is_test_N[:, None], -1, labels_NC))
        best_C = np.abs(separations_CM).argmax(axis=1)
        # The mark may just as well be on the negatives.
        signs_C = np.sign(separations_CM[np.arange(len(best_C)), best_C])
        scores_NC[is_test_N] = ranks_NM[:, best_C][is_test_N] * signs_C
    return scores_NC


def _separations(ranks_NM: np.ndarray, labels_NC: np.ndarray) -> np.ndarray:
    """The positives' mean rank less the negatives'. That is close to the AUROC less 0.5."""
    shares = [
        (labels_NC == label) / np.maximum((labels_NC == label).sum(axis=0), 1) for label in (0, 1)
    ]
    return (shares[1] - shares[0]).T.astype(np.float32) @ ranks_NM
