"""`select.redraw`: a new selection in each epoch, with as many images of each class and bucket."""

import numpy as np

from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.varpedis import Selection


def redraw_strata(cohort: Cohort, candidates_N: np.ndarray, selection: Selection) -> np.ndarray:
    """A number for each class and bucket, or -1 for the images that can never be drawn."""
    pairs_N2 = np.column_stack([cohort.primary_class_N, selection.bucket_N])
    _, strata_N = np.unique(pairs_N2, axis=0, return_inverse=True)
    return np.where(candidates_N & ~selection.discarded_N, strata_N.ravel(), -1).astype(np.int32)


def redraw(strata_N: np.ndarray, selected_rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows in ascending order, as many of each stratum as `selected_rows` has."""
    strata, counts = np.unique(strata_N[selected_rows], return_counts=True)
    drawn = [
        rng.choice(np.flatnonzero(strata_N == stratum), count, replace=False)
        for stratum, count in zip(strata, counts, strict=True)
    ]
    return np.sort(np.concatenate(drawn))
