"""Calibration: whether a probability of 0.3 comes true three times in ten."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit, logit

from cxr_ray.evaluation.bootstrap import BootstrapSamples
from cxr_ray.evaluation.class_predictions import ClassPredictions
from cxr_ray.evaluation.predictions import Predictions, are_probabilities, join_folds

BINS = 10
CALIBRATION_METRICS = {
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
}
MIN_PROBABILITY = 1e-6  # A probability of exactly 0 or 1 has no logit.


class Reliability(NamedTuple):
    bins: pd.DataFrame  # the number of `predictions`, their mean `score` and `observed` prevalence
    calibration_error: float
    brier_score: float


def reliability(predictions: ClassPredictions) -> Reliability:
    """Pools the test predictions of all the runs, in bins of equal width."""
    labels_N = np.concatenate([run.labels_NC[:, predictions.column] for run in predictions.runs])
    scores_N = np.concatenate([run.scores_NC[:, predictions.column] for run in predictions.runs])
    known = pd.DataFrame({"score": scores_N, "observed": labels_N})[labels_N >= 0].dropna()
    if not are_probabilities(predictions.runs):
        known = known[:0]
    by_bin = known.groupby((known["score"] * BINS).astype(int).clip(upper=BINS - 1).rename("bin"))
    bins = by_bin.mean().assign(predictions=by_bin.size()).reset_index()
    if bins.empty:
        return Reliability(bins, np.nan, np.nan)
    error = np.average((bins["score"] - bins["observed"]).abs(), weights=bins["predictions"])
    return Reliability(bins, float(error), ((known["score"] - known["observed"]) ** 2).mean())


def calibration_metrics(
    runs: Sequence[Predictions], samples: BootstrapSamples
) -> dict[str, np.ndarray]:
    """Each of `CALIBRATION_METRICS`, by training, class and sample.

    A training is a repeat and a seed, with its folds joined, since one fold has too few positives.
    """
    trainings = join_folds(runs)
    class_count = runs[0].labels_NC.shape[1]
    shape = (2, len(trainings), class_count, samples.weights_GD.shape[1])
    values_2TCD = np.full(shape, np.nan)
    for number, run in enumerate(trainings if are_probabilities(runs) else []):
        for column, labels_N in enumerate(run.labels_NC.T):
            known = labels_N >= 0
            values_2TCD[:, number, column] = slope_and_intercept(
                labels_N[known],
                run.scores_NC[known, column],
                samples.groups_N[run.rows_N[known]],
                samples.weights_GD,
            )
    return dict(zip(CALIBRATION_METRICS, values_2TCD, strict=True))


def slope_and_intercept(
    labels_N: np.ndarray, scores_N: np.ndarray, groups_N: np.ndarray, weights_GD: np.ndarray
) -> np.ndarray:
    """Two rows, with a column for each sample. Perfect calibration gives 1 and 0.

    The slope is that of a logistic regression of the label on the score's logit. The intercept is
    from one whose slope is held at 1, which is also called calibration-in-the-large.
    """
    logits_N = logit(scores_N.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    ones_N = np.ones(len(logits_N))
    values_2D = np.full((2, weights_GD.shape[1]), np.nan)
    positives, negatives = logits_N[labels_N == 1], logits_N[labels_N == 0]
    if not (len(positives) and len(negatives)):
        return values_2D

    def in_each_sample(inputs_NK: np.ndarray, offset_N: np.ndarray) -> np.ndarray:
        """One Newton step from the fit to all the data stands in for a new fit to each sample."""
        fit = fit_logistic(labels_N, inputs_NK, offset_N)
        by_group = csr_array(
            (ones_N, (groups_N, np.arange(len(ones_N)))), (len(weights_GD), len(ones_N))
        )
        gradients_KD = (by_group @ fit.gradients_NK).T.astype(np.float32) @ weights_GD
        steps_KD = np.linalg.pinv(fit.hessian_KK) @ (gradients_KD - gradients_KD[:, :1])
        return fit.coefficients_K[0] + steps_KD[0]

    # If the scores separate the labels completely, the slope is infinite.
    if positives.min() < negatives.max() and negatives.min() < positives.max():
        values_2D[0] = in_each_sample(np.column_stack([logits_N, ones_N]), 0 * ones_N)
    values_2D[1] = in_each_sample(ones_N[:, None], logits_N)
    return values_2D


class LogisticFit(NamedTuple):
    coefficients_K: np.ndarray
    gradients_NK: np.ndarray  # of each case's log likelihood
    hessian_KK: np.ndarray  # of the negative log likelihood


def fit_logistic(labels_N: np.ndarray, inputs_NK: np.ndarray, offset_N: np.ndarray) -> LogisticFit:
    """As statsmodels does it, whose import would add a second to every study."""
    from scipy.optimize import minimize

    def loss(coefficients_K: np.ndarray) -> float:
        logits_N = inputs_NK @ coefficients_K + offset_N
        return (np.logaddexp(0, logits_N) - labels_N * logits_N).sum()

    def derivatives(coefficients_K: np.ndarray) -> LogisticFit:
        fitted_N = expit(inputs_NK @ coefficients_K + offset_N)
        hessian_KK = (inputs_NK.T * fitted_N * (1 - fitted_N)) @ inputs_NK
        return LogisticFit(coefficients_K, inputs_NK * (labels_N - fitted_N)[:, None], hessian_KK)

    result = minimize(
        loss,
        np.zeros(inputs_NK.shape[1]),
        method="trust-exact",
        jac=lambda x: -derivatives(x).gradients_NK.sum(axis=0),
        hess=lambda x: derivatives(x).hessian_KK,
    )
    return derivatives(result.x)
