"""Calibration: whether a probability of 0.3 comes true three times in ten."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.evaluation.finding import Finding

BINS = 10


class Reliability(NamedTuple):
    bins: pd.DataFrame  # `predictions`, and their mean `score` and `observed` share of positives
    error: float
    brier: float


def reliability(finding: Finding) -> Reliability:
    """Over all runs' test predictions, in bins of equal width."""
    labels_N, scores_N = (
        np.concatenate([getattr(run, name)[:, finding.column] for run in finding.runs])
        for name in ("labels_NC", "scores_NC")
    )
    known = pd.DataFrame({"score": scores_N, "observed": labels_N})[labels_N >= 0].dropna()
    by_bin = known.groupby((known["score"] * BINS).astype(int).clip(upper=BINS - 1).rename("bin"))
    bins = by_bin.mean().assign(predictions=by_bin.size()).reset_index()
    if bins.empty:
        return Reliability(bins, np.nan, np.nan)
    error = np.average((bins["score"] - bins["observed"]).abs(), weights=bins["predictions"])
    return Reliability(bins, float(error), ((known["score"] - known["observed"]) ** 2).mean())
