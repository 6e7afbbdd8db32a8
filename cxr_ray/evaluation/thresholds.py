"""From probabilities to decisions, by thresholds that come from the validation images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cxr_ray.catalog.task import has_both_labels
from cxr_ray.study.settings import EvaluationSettings

Thresholds = Sequence[float] | np.ndarray | None  # for each class, or for each image and class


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
    labels_NC: np.ndarray, scores_NC: np.ndarray, defaults_C: np.ndarray
) -> list[float]:
    """For each class, the threshold with the best balanced accuracy (Youden's index).

    If the labels cannot tell, it is the default. For a calibrated model, the prevalence is best.
    """
    thresholds = [float(default) for default in defaults_C]
    for column in np.flatnonzero(has_both_labels(labels_NC)):
        known = labels_NC[:, column] >= 0
        labels_N, scores_N = labels_NC[known, column], scores_NC[known, column]
        false_rates, true_rates, cuts = roc_curve(labels_N, scores_N)
        if best := (true_rates - false_rates).argmax():
            # It lies halfway down to the next score, so that a clean gap is split in the middle.
            thresholds[column] = float(cuts[best] + cuts[best + 1]) / 2
    return thresholds


def thresholds_for_targets(
    settings: EvaluationSettings,
    classes: Sequence[str],
    labels_NC: np.ndarray,
    scores_NC: np.ndarray,
    defaults: Sequence[float],
) -> list[float]:
    """The thresholds that the study asks for, from validation labels and scores.

    A class keeps its default if the study has no rule for it, or if no case has the needed label.
    """
    thresholds = list(defaults)
    for column, name in enumerate(classes):
        positives = scores_NC[labels_NC[:, column] == 1, column]
        negatives = scores_NC[labels_NC[:, column] == 0, column]
        if (fixed := settings.value("threshold", name)) is not None:
            thresholds[column] = fixed
        elif (sensitivity := settings.value("sensitivity", name)) and len(positives):
            thresholds[column] = _lower_bound(positives, sensitivity)
        elif (specificity := settings.value("specificity", name)) and len(negatives):
            # A score at the threshold is predicted positive, so it must lie just above this one.
            thresholds[column] = math.nextafter(-_lower_bound(-negatives, specificity), math.inf)
    return thresholds


def cases_needed_for(target: float) -> int:
    """With fewer validation cases, even the most lenient threshold falls short of the target."""
    return math.ceil(round(target / (1 - target), 9))


def _lower_bound(scores_N: np.ndarray, share: float) -> float:
    """The highest of the scores that a new score reaches with a probability of at least `share`.

    A new score falls below the k-th lowest of n with a probability of k / (n + 1). The plain
    quantile would meet the target on these cases, but on average miss it on new ones.
    """
    k = math.floor(round((len(scores_N) + 1) * (1 - share), 9))
    return float(np.sort(scores_N)[max(k, 1) - 1])


def decide(scores_NC: np.ndarray, thresholds: Thresholds, multiclass: bool) -> np.ndarray:
    """Each finding by its threshold, or else the one class that is likeliest.

    A multi-class run has thresholds only if its loss was weighted. Dividing by them weighs its
    decisions in the same way.
    """
    if not multiclass:
        return scores_NC >= np.array(thresholds)
    weighted_NC = scores_NC if thresholds is None else scores_NC / np.array(thresholds)
    likeliest_N1 = weighted_NC.argmax(axis=1, keepdims=True)
    return likeliest_N1 == np.arange(scores_NC.shape[1])
