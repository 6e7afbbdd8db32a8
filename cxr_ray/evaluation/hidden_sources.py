"""Finding hospitals or machines that no column names, from the images' technical statistics.

The images are cut in two wherever one statistic has two well separated clusters, and then each part
is cut again. The labels play no part in that.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.evaluation.class_predictions import MIN_GROUPS
from cxr_ray.imaging.technique import STATISTIC_NAMES

MAX_CUTS = 3  # one after the other, which gives up to eight sources
MIN_SHARE = 0.05  # of a site's images, on each side of a cut
# The distance between the two means, in standard deviations of the wider side. Cutting one normal
# distribution in two gives 2.7, and a uniform one 3.5.
MIN_SEPARATION = 4.5
MIN_DEVIATION = 0.01  # Smaller differences, such as one pixel in the width, are no new source.


class Cut(NamedTuple):
    separation: float
    statistic: int
    highest_below: float


def find_hidden_sources(technical_ND: np.ndarray, sites: pd.Series) -> pd.Series:
    """A description of each image's hidden source. It is null where a site seems to be just one."""
    names_N = np.full(len(sites), None)
    for site, rows in sites.groupby(sites).indices.items():
        min_images = max(MIN_GROUPS, round(MIN_SHARE * len(rows)))
        described = _divide(technical_ND[rows].astype(float), min_images, MAX_CUTS)
        if described.any():
            prefix = f"{site}, " if sites.nunique() > 1 else ""
            names_N[rows] = [prefix + name.removesuffix(", ") for name in described]
    return pd.Series(names_N, sites.index, object)


def _divide(technical_ND: np.ndarray, min_images: int, cuts_left: int) -> np.ndarray:
    """For each image, the sides of the cuts on which it lies, such as `low width, `."""
    names_N = np.full(len(technical_ND), "", object)
    if not cuts_left or len(technical_ND) < 2 * min_images:
        return names_N
    cut = max(
        _best_cut(values_N, number, min_images) for number, values_N in enumerate(technical_ND.T)
    )
    if cut.separation >= MIN_SEPARATION:
        is_low_N = technical_ND[:, cut.statistic] <= cut.highest_below
        for side, rows in (("low", is_low_N), ("high", ~is_low_N)):
            further_N = _divide(technical_ND[rows], min_images, cuts_left - 1)
            names_N[rows] = f"{side} {STATISTIC_NAMES[cut.statistic]}, " + further_N
    return names_N


def _best_cut(values_N: np.ndarray, statistic: int, min_images: int) -> Cut:
    """Otsu's threshold, which leaves the least variance within the two sides."""
    ordered_N = np.sort(values_N)
    counts_below = np.arange(min_images, len(ordered_N) - min_images + 1)
    counts_below = counts_below[ordered_N[counts_below - 1] < ordered_N[counts_below]]
    if not len(counts_below):
        return Cut(0, statistic, 0)
    sums_below = np.cumsum(ordered_N - ordered_N.mean())[counts_below - 1]
    explained = sums_below**2 / (counts_below * (len(ordered_N) - counts_below))
    low, high = np.split(ordered_N, [counts_below[explained.argmax()]])
    separation = (high.mean() - low.mean()) / max(low.std(), high.std(), MIN_DEVIATION)
    return Cut(separation, statistic, low[-1])
