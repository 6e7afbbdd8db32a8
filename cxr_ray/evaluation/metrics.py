"""The metrics of one class in one run, for all the bootstrap samples at once.

A sample is a weight for each group. The images are sorted once, and counted by group between the
scores of the positives, so that all the samples together cost one sparse matrix product.

To add a metric, list it in `METRICS`, compute it in `class_metrics`, and raise the version of the
stage in `stages/evaluate.py`. If it needs only one label, list it in `ONE_LABEL_METRICS` too.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

METRICS = {  # by their names in metrics.csv, with their titles in the report
    "auroc": "AUROC",
    "average_precision": "Average precision",
    "precision": "PPV",
    "recall": "Sensitivity",
    "specificity": "Specificity",
    "npv": "NPV",
    "sensitivity_at_90_specificity": "Sensitivity at 90% specificity",
    "f1": "F1",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
}
# metrics.csv has these two under their clinical names as well.
CLINICAL_NAMES = {"recall": "sensitivity", "precision": "ppv"}
ONE_LABEL_METRICS = ("recall", "specificity")  # The others need both positives and negatives.
THREADS = 4  # Runs are measured in parallel, since the sparse products release the GIL.


class Ranking(NamedTuple):
    """Weighted counts at each of the L distinct scores of the positives, from the highest down."""

    positives_at_LD: np.ndarray
    negatives_at_or_above_LD: np.ndarray
    misordered_pairs_D: np.ndarray  # of a positive and a negative. A tie counts as half.


def class_metrics(
    positive_N: np.ndarray,
    scores_N: np.ndarray,
    predicted_N: np.ndarray,
    groups_N: np.ndarray,
    weights_GD: np.ndarray,
    pseudo_counts_per_case_4D: np.ndarray | float = 0.0,
) -> np.ndarray:
    """A row for each of `METRICS` and a column for each sample. It is NaN where undefined."""
    cells_N = 2 * positive_N + predicted_N
    counts_4D = weighted_counts(cells_N, 4, groups_N, weights_GD).astype(float)
    negatives, positives = counts_4D.reshape(2, 2, -1).sum(axis=1)
    cases_4D = np.stack([negatives, negatives, positives, positives])
    tn, fp, fn, tp = counts_4D + pseudo_counts_per_case_4D * cases_4D
    ranking = rank_scores(positive_N, scores_N, groups_N, weights_GD)
    true_LD = _cumsum_in_place(ranking.positives_at_LD.copy())
    false_LD = ranking.negatives_at_or_above_LD
    weighted_precisions_LD = ranking.positives_at_LD * true_LD / np.maximum(true_LD + false_LD, 1)
    is_90_specific_LD = false_LD <= (negatives // 10).astype(np.float32)

    with np.errstate(divide="ignore", invalid="ignore"):
        sensitivity = np.where(positives > 0, tp / (tp + fn), np.nan)
        specificity = np.where(negatives > 0, tn / (tn + fp), np.nan)
        values = {
            "auroc": 1 - ranking.misordered_pairs_D / (positives * negatives),
            "average_precision": weighted_precisions_LD.sum(axis=0, dtype=float) / positives,
            # A run that predicts no positive gets 0, or else the worst runs would drop out.
            "precision": np.nan_to_num(tp / (tp + fp)),
            "recall": sensitivity,
            "specificity": specificity,
            "npv": np.nan_to_num(tn / (tn + fn)),
            "sensitivity_at_90_specificity": (true_LD * is_90_specific_LD).max(axis=0) / positives,
            "f1": 2 * tp / (2 * tp + fp + fn),
            "accuracy": (tp + tn) / (tp + tn + fp + fn),
            "balanced_accuracy": (sensitivity + specificity) / 2,
        }
    is_defined_MD = np.isin(list(METRICS), ONE_LABEL_METRICS)[:, None] | (positives * negatives > 0)
    return np.where(is_defined_MD, [values[name] for name in METRICS], np.nan)


def weighted_counts(
    bins_N: np.ndarray, bins: int, groups_N: np.ndarray, weights_GD: np.ndarray
) -> np.ndarray:
    """The number of images in each bin, for each sample. Such counts are exact in float32."""
    ones_N = np.ones(len(bins_N), dtype=np.float32)
    return coo_array((ones_N, (bins_N, groups_N)), shape=(bins, len(weights_GD))) @ weights_GD


def rank_scores(
    positive_N: np.ndarray, scores_N: np.ndarray, groups_N: np.ndarray, weights_GD: np.ndarray
) -> Ranking:
    levels_L = np.unique(-scores_N[positive_N]) if positive_N.any() else np.zeros(1)
    level_N = np.searchsorted(levels_L, -scores_N)
    tied_negative_N = ~positive_N & (levels_L[np.minimum(level_N, len(levels_L) - 1)] == -scores_N)

    def count_by_level(rows: np.ndarray) -> np.ndarray:
        return weighted_counts(level_N[rows], len(levels_L), groups_N[rows], weights_GD)

    positives_LD = count_by_level(positive_N)
    negatives_LD = _cumsum_in_place(count_by_level(~positive_N & (level_N < len(levels_L))))
    misordered_D = np.einsum("ld,ld->d", positives_LD, negatives_LD, dtype=float)
    if tied_negative_N.any():
        tied_LD = count_by_level(tied_negative_N)
        misordered_D -= np.einsum("ld,ld->d", positives_LD, tied_LD, dtype=float) / 2
    return Ranking(positives_LD, negatives_LD, misordered_D)


def _cumsum_in_place(counts_LD: np.ndarray) -> np.ndarray:
    """With many samples, a loop over the rows is several times faster than `np.cumsum`."""
    if counts_LD.shape[1] < 100:
        return np.cumsum(counts_LD, axis=0, out=counts_LD)
    for above_D, row_D in pairwise(counts_LD):
        row_D += above_D
    return counts_LD
