"""What acting on the model would do: its 2 × 2 tables, and its decision curves."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from cxr_ray.catalog.task import has_both_labels
from cxr_ray.evaluation.bootstrap import BootstrapSamples, Estimate
from cxr_ray.evaluation.metrics import weighted_counts
from cxr_ray.evaluation.predictions import Predictions, are_probabilities, join_folds

CELLS = ["true_negatives", "false_positives", "false_negatives", "true_positives"]
THRESHOLD_COLUMNS = ["threshold", "lowest_threshold", "highest_threshold"]
RISK_THRESHOLDS = np.arange(1, 100) / 100
CURVE_COLUMNS = ["class", "threshold", "net_benefit", "ci_low", "ci_high", "treat_all"]


def operating_points(runs: Sequence[Predictions], classes: Sequence[str]) -> pd.DataFrame:
    """The table of operating_points.csv. It counts each case once, in the first repeat and seed."""
    first = join_folds(runs)[0]
    rows = []
    for column, name in enumerate(classes):
        labels_N = first.labels_NC[:, column]
        cells_N = (2 * labels_N + first.predicted_NC[:, column])[labels_N >= 0]
        counts = np.bincount(cells_N, minlength=len(CELLS))
        prevalence = (cells_N >= 2).mean() if len(cells_N) else np.nan
        thresholds = [np.nan] * len(THRESHOLD_COLUMNS)
        if each := [run.thresholds_NC[:, column] for run in runs if run.thresholds_NC is not None]:
            mean = np.mean([np.unique(of_run).mean() for of_run in each])
            thresholds = [mean, min(map(np.min, each)), max(map(np.max, each))]
        rows.append([name, *thresholds, prevalence, *counts])
    return pd.DataFrame(rows, columns=["class", *THRESHOLD_COLUMNS, "prevalence", *CELLS])


def decision_curves(
    runs: Sequence[Predictions],
    samples: BootstrapSamples,
    classes: Sequence[str],
    confounded: Collection[str] = (),
) -> pd.DataFrame:
    """The table of decision_curve.csv, with the net benefit of Vickers and Elkin (2006).

    That is the true positives, less the false positives times the threshold's odds, per case.
    """
    rows = []
    groups_N = np.concatenate([samples.groups_N[run.rows_N] for run in runs])
    odds_T1 = (RISK_THRESHOLDS / (1 - RISK_THRESHOLDS))[:, None]
    bins = len(RISK_THRESHOLDS) + 1
    for column, name in enumerate(classes if are_probabilities(runs) else []):
        labels_N = np.concatenate([run.labels_NC[:, column] for run in runs]).astype(int)
        if name in confounded or not has_both_labels(labels_N):
            continue
        scores_N = np.concatenate([run.scores_NC[:, column] for run in runs])
        thresholds_reached_N = np.searchsorted(RISK_THRESHOLDS, scores_N, side="right")
        known = labels_N >= 0
        cells_N = (bins * labels_N + thresholds_reached_N)[known]
        counts = weighted_counts(cells_N, 2 * bins, groups_N[known], samples.weights_GD)
        counts_2BD = counts.astype(float).reshape(2, bins, -1)
        # Bin 0 then has all the cases, and bin n those that reach the n-th threshold.
        negatives_BD, positives_BD = counts_2BD[:, ::-1].cumsum(axis=1)[:, ::-1]
        cases_D = negatives_BD[0] + positives_BD[0]
        with np.errstate(invalid="ignore"):  # A sample may hold no case with a known label.
            benefit_TD = (positives_BD[1:] - odds_T1 * negatives_BD[1:]) / cases_D
        treat_all_T = (positives_BD[0, 0] - odds_T1[:, 0] * negatives_BD[0, 0]) / cases_D[0]
        for threshold, benefit_D, treat_all in zip(
            RISK_THRESHOLDS, benefit_TD, treat_all_T, strict=True
        ):
            rows.append([name, threshold, *Estimate.from_samples(benefit_D[None]), treat_all])
    return pd.DataFrame(rows, columns=CURVE_COLUMNS)
