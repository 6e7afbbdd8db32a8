"""From probabilities to decisions, by thresholds that come from the validation images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cxr_ray.catalog.task import has_both_labels


class RocCurve(NamedTuple):
    false_positive_rates: np.ndarray
    true_positive_rates: np.ndarray
    thresholds: np.ndarray  # from infinity down, with each distinct score


def roc_curve(labels_N: np.ndarray, scores_N: np.ndarray) -> RocCurve:
    """The same as scikit-learn's, whose import would add a second to every worker's start."""
    negated_scores, level_N = np.unique(-scores_N, return_inverse=True)
    rates = []
    for label in (0, 1):
        counts = np.bincount(level_N[labels_N == label], minlength=len(negated_scores))
        rates.append(np.r_[0, counts.cumsum()] / counts.sum())
    return RocCurve(rates[0], rates[1], np.r_[np.inf, -negated_scores])


def choose_thresholds(
    labels_NC: np.ndarray, scores_NC: np.ndarray, prevalence_C: np.ndarray
) -> list[float]:
    """For each class, the threshold with the best balanced accuracy (Youden's index).

    If the labels cannot tell, it is the training prevalence, which is best for a calibrated model.
    """
    thresholds = [float(prevalence) for prevalence in prevalence_C]
    for column in np.flatnonzero(has_both_labels(labels_NC)):
        known = labels_NC[:, column] >= 0
        labels_N, scores_N = labels_NC[known, column], scores_NC[known, column]
        false_rates, true_rates, cuts = roc_curve(labels_N, scores_N)
        if best := (true_rates - false_rates).argmax():
            # It lies halfway down to the next score, so that a clean gap is split in the middle.
            thresholds[column] = float(cuts[best] + cuts[best + 1]) / 2
    return thresholds


def decide(
    scores_NC: np.ndarray, thresholds: Sequence[float] | None, multiclass: bool
) -> np.ndarray:
    """Each finding by its threshold, or else the one class that is likeliest.

    A multi-class run has thresholds only if its loss was weighted. Dividing by them weighs its
    decisions in the same way.
    """
    if not multiclass:
        return scores_NC >= np.array(thresholds)
    likeliest_N1 = (scores_NC / np.array(thresholds or 1)).argmax(axis=1, keepdims=True)
    return likeliest_N1 == np.arange(scores_NC.shape[1])
