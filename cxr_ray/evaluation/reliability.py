"""Calibration: whether a probability of 0.3 comes true three times in ten."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.evaluation.class_predictions import ClassPredictions

BINS = 10


class Reliability(NamedTuple):
    bins: pd.DataFrame  # the number of `predictions`, their mean `score` and `observed` prevalence
    calibration_error: float
    brier_score: float


def reliability(predictions: ClassPredictions) -> Reliability:
    """Pools the test predictions of all the runs, in bins of equal width."""
    labels_N = np.concatenate([run.labels_NC[:, predictions.column] for run in predictions.runs])
    scores_N = np.concatenate([run.scores_NC[:, predictions.column] for run in predictions.runs])
    known = pd.DataFrame({"score": scores_N, "observed": labels_N})[labels_N >= 0].dropna()
    by_bin = known.groupby((known["score"] * BINS).astype(int).clip(upper=BINS - 1).rename("bin"))
    bins = by_bin.mean().assign(predictions=by_bin.size()).reset_index()
    if bins.empty:
        return Reliability(bins, np.nan, np.nan)
    error = np.average((bins["score"] - bins["observed"]).abs(), weights=bins["predictions"])
    return Reliability(bins, float(error), ((known["score"] - known["observed"]) ** 2).mean())
