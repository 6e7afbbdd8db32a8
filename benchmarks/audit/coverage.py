"""How often each 95% interval holds the true value, in simulated studies.

    python -m benchmarks.audit.coverage 1000

Patients have one to three images, which share their label and half of their scores' variance. The
scores are binormal and perfectly calibrated, so every true value is known in closed form.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import norm

from cxr_ray.evaluation.bootstrap import BootstrapSamples
from cxr_ray.evaluation.class_predictions import ClassPredictions
from cxr_ray.evaluation.decisions import decision_curves
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.subgroups import subgroup_table
from cxr_ray.evaluation.summary import summarise

PREVALENCE = 0.2
STATED_PREVALENCE = 0.02
SEPARATION = 1.5  # between the positives' and the negatives' means, in standard deviations
SENSITIVITY = 0.95
RISK = 0.2  # the point of the decision curve that is checked
FOLDS = 3


def probability(value: np.ndarray | float) -> np.ndarray:
    return expit(logit(PREVALENCE) + SEPARATION * value - SEPARATION**2 / 2)


def true_values() -> dict[str, float]:
    specificity = norm.cdf(SEPARATION - norm.ppf(SENSITIVITY))
    values = {"auroc": norm.cdf(SEPARATION / 2**0.5), "sensitivity": SENSITIVITY}
    values["specificity"] = specificity
    for suffix, share in (("", PREVALENCE), ("_at_prevalence", STATED_PREVALENCE)):
        tp, tn = SENSITIVITY * share, specificity * (1 - share)
        values["ppv" + suffix] = tp / (tp + 1 - share - tn)
        values["npv" + suffix] = tn / (tn + share - tp)
    cut = (logit(RISK) - logit(PREVALENCE) + SEPARATION**2 / 2) / SEPARATION
    false_alarms = (1 - PREVALENCE) * norm.sf(cut) * RISK / (1 - RISK)
    values["net_benefit"] = PREVALENCE * norm.sf(cut - SEPARATION) - false_alarms
    return values | {
        "calibration_slope": 1,
        "calibration_intercept": 0,
        "auroc_gap": 0,
        "miss_rate_gap": 0,
    }


def intervals(patients: int, seed: int) -> dict[str, tuple[float, float]]:
    rng = np.random.default_rng(seed)
    groups_N = np.repeat(np.arange(patients), rng.integers(1, 4, patients))
    labels_N1 = (rng.random(patients) < PREVALENCE)[groups_N, None].astype(np.int8)
    noise_N = (rng.normal(size=patients)[groups_N] + rng.normal(size=len(groups_N))) / 2**0.5
    scores_N1 = probability(SEPARATION * labels_N1 + noise_N[:, None])
    thresholds = [probability(SEPARATION - norm.ppf(SENSITIVITY))]
    runs = []
    for fold in range(FOLDS):
        rows = np.flatnonzero(groups_N % FOLDS == fold)
        arrays = (rows, labels_N1[rows], scores_N1[rows], thresholds)
        runs.append(Predictions.from_thresholds(RunId(0, fold, 0), *arrays, multiclass=False))
    samples = BootstrapSamples.draw(runs, groups_N, seed)

    metrics = summarise(runs, samples, ["A"], prevalence_C=[STATED_PREVALENCE]).metrics
    found = {x.metric: (x.ci_low, x.ci_high) for x in metrics.query("`class` == 'A'").itertuples()}
    curve = decision_curves(runs, samples, ["A"]).set_index("threshold").loc[RISK]
    found["net_benefit"] = (curve["ci_low"], curve["ci_high"])
    wards = pd.DataFrame({"ward": rng.choice(["east", "west"], patients)[groups_N]})
    table = subgroup_table(ClassPredictions(runs, 0, samples), wards, 0 * groups_N)
    other = table[table["subgroup"] != table["reference"]].iloc[0]
    return found | {
        x: (other[f"{x}_low"], other[f"{x}_high"]) for x in ("auroc_gap", "miss_rate_gap")
    }


def coverage(patients: int, studies: int) -> pd.Series:
    truth = true_values()
    found = (intervals(patients, seed) for seed in range(studies))
    hits = [
        {name: x[name][0] <= value <= x[name][1] for name, value in truth.items()} for x in found
    ]
    return pd.DataFrame(hits).mean()


if __name__ == "__main__":
    columns = {f"{n} patients": coverage(n, int(sys.argv[1])) for n in (150, 600)}
    print(pd.DataFrame(columns).round(3).to_string())
