"""From scores to yes or no, by what the validation images show."""

from collections.abc import Sequence

import numpy as np


def choose_thresholds(
    labels_NC: np.ndarray, scores_NC: np.ndarray, prevalence_C: np.ndarray
) -> list[float]:
    """For each class, the threshold with the best balanced accuracy (Youden's index).

    Where the labels cannot tell, it is the training prevalence: the best for a calibrated model.
    """
    from sklearn.metrics import roc_curve

    thresholds = []
    for labels_N, scores_N, prevalence in zip(labels_NC.T, scores_NC.T, prevalence_C, strict=True):
        threshold = prevalence
        if (labels_N == 1).any() and (labels_N == 0).any():
            known = labels_N >= 0
            false, true, cuts = roc_curve(labels_N[known], scores_N[known], drop_intermediate=False)
            if best := (true - false).argmax():
                # Halfway down to the next score, so that a clean gap is split in the middle.
                threshold = (cuts[best] + cuts[best + 1]) / 2
        thresholds.append(float(threshold))
    return thresholds


def calls(
    scores_NC: np.ndarray, thresholds: Sequence[float] | None, multiclass: bool
) -> np.ndarray:
    """Each finding by its threshold, or the one class that is likeliest.

    A multi-class run has thresholds only if it was weighted. Dividing by them weighs its calls too.
    """
    if not multiclass:
        return scores_NC >= np.array(thresholds)
    likeliest_N1 = (scores_NC / np.array(thresholds or 1)).argmax(axis=1, keepdims=True)
    return likeliest_N1 == np.arange(scores_NC.shape[1])
