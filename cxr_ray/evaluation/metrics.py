"""The metrics of one class in one run, under many weightings of the groups at once.

A bootstrap draw is a weight per group. Images are sorted once and counted by group between the
scores of the positives, so that all the draws together cost one sparse product.
"""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

METRICS = (
    "auroc",
    "average_precision",
    "precision",
    "recall",
    "specificity",
    "npv",
    "sensitivity_at_90_specificity",
    "f1",
    "accuracy",
    "balanced_accuracy",
)
THREADS = 4  # over the runs; the sparse products release the interpreter
ONE_SIDED = ("recall", "specificity")


def class_metrics(
    positive_N: np.ndarray,
    scores_N: np.ndarray,
    called_N: np.ndarray,
    groups_N: np.ndarray,
    weights_GD: np.ndarray,
) -> np.ndarray:
    """Metrics by draws. A draw with only one label has only that label's rate."""
    tn, fp, fn, tp = totals(2 * positive_N + called_N, 4, groups_N, weights_GD).astype(float)
    positives, negatives = tp + fn, tn + fp
    hits_LD, false_LD, pairs_lost = _ranking(positive_N, scores_N, groups_N, weights_GD)
    true_LD = _accumulate(hits_LD.copy())
    precisions = (hits_LD * true_LD / np.maximum(true_LD + false_LD, 1)).sum(axis=0, dtype=float)
    found_at_90 = (true_LD * (false_LD <= (negatives // 10).astype(np.float32))).max(axis=0)

    with np.errstate(divide="ignore", invalid="ignore"):
        values = {
            "auroc": 1 - pairs_lost / (positives * negatives),
            "average_precision": precisions / positives,
            # 0 if none is called, or the worst would drop out
            "precision": tp / np.maximum(tp + fp, 1),
            "recall": tp / positives,
            "specificity": tn / negatives,
            "npv": tn / np.maximum(tn + fn, 1),
            "sensitivity_at_90_specificity": found_at_90 / positives,
            "f1": 2 * tp / (2 * tp + fp + fn),
            "accuracy": (tp + tn) / (positives + negatives),
            "balanced_accuracy": (tp / positives + tn / negatives) / 2,
        }
    one_sided_M1 = np.isin(METRICS, ONE_SIDED)[:, None]
    defined_MD = one_sided_M1 | (positives * negatives > 0)
    return np.where(defined_MD, [values[name] for name in METRICS], np.nan)


def ranked_pairs(
    positive_N: np.ndarray, scores_N: np.ndarray, groups_N: np.ndarray, weights_GD: np.ndarray
) -> np.ndarray:
    """By draws: the pairs of a positive and a negative that are in the right order, and all."""
    pairs_D = totals(positive_N.astype(int), 2, groups_N, weights_GD).prod(axis=0, dtype=float)
    return np.stack([pairs_D - _ranking(positive_N, scores_N, groups_N, weights_GD)[2], pairs_D])


def totals(
    bins_N: np.ndarray, bins: int, groups_N: np.ndarray, weights_GD: np.ndarray
) -> np.ndarray:
    """The weight of the images in each bin, by draws. Counts are exact in float32."""
    ones_N = np.ones(len(bins_N), dtype=np.float32)
    return csr_array((ones_N, (bins_N, groups_N)), shape=(bins, len(weights_GD))) @ weights_GD


def _ranking(
    positive_N: np.ndarray, scores_N: np.ndarray, groups_N: np.ndarray, weights_GD: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The positives at each of their scores, the negatives down to there, and the pairs lost."""
    levels = np.unique(-scores_N[positive_N]) if positive_N.any() else np.zeros(1)
    level_N = np.searchsorted(levels, -scores_N)
    tied_N = levels[np.minimum(level_N, len(levels) - 1)] == -scores_N

    def by_level(rows: np.ndarray) -> np.ndarray:
        return totals(level_N[rows], len(levels), groups_N[rows], weights_GD)

    def pairs(negatives_LD: np.ndarray) -> np.ndarray:
        return np.einsum("ld,ld->d", hits_LD, negatives_LD, dtype=float)

    hits_LD, false_LD = by_level(positive_N), by_level(~positive_N & (level_N < len(levels)))
    _accumulate(false_LD)
    ties_D = pairs(by_level(~positive_N & tied_N)) if tied_N[~positive_N].any() else 0
    return hits_LD, false_LD, pairs(false_LD) - ties_D / 2


def _accumulate(counts_LD: np.ndarray) -> np.ndarray:
    """`cumsum` down the rows, in place. With many draws, this loop is several times faster."""
    if counts_LD.shape[1] < 100:
        return np.cumsum(counts_LD, axis=0, out=counts_LD)
    for above_D, row_D in pairwise(counts_LD):
        row_D += above_D
    return counts_LD
