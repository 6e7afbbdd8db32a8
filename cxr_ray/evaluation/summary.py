"""Builds metrics.csv and fold_metrics.csv: means over the runs, with bootstrap intervals."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from cxr_ray.evaluation.bootstrap import (
    BootstrapSamples,
    Estimate,
    fill_undefined_samples,
    mean_of_defined,
    pseudo_counts,
    times_tested,
)
from cxr_ray.evaluation.metrics import (
    CLINICAL_NAMES,
    METRICS,
    ONE_LABEL_METRICS,
    THREADS,
    class_metrics,
    weighted_counts,
)
from cxr_ray.evaluation.predictions import Predictions, RunId, mean_over_seeds
from cxr_ray.evaluation.reliability import CALIBRATION_METRICS, calibration_metrics

MEAN = "mean"  # the name of the class that averages all the others
TOP1 = "top1_accuracy"
POOLED = "_pooled"  # It ends the name of a metric that ignores what the audit found.
# These end in MEAN_OF_SEEDS too, in a study with several seeds. They need no threshold.
RANKING_METRICS = ("auroc", "average_precision")
MEAN_OF_SEEDS = "_mean_of_seeds"
AT_PREVALENCE = "_at_prevalence"  # It ends the names of PPV and NPV at `evaluation.prevalence`.
COLUMNS = ["class", "metric", "mean", "std", "ci_low", "ci_high", "runs", "classes", "note"]
RUN_COLUMNS = [*RunId._fields, "class", "metric", "value", "classes"]
Confounded = Mapping[str, np.ndarray | None]  # as the audit gives it


class MetricTables(NamedTuple):
    metrics: pd.DataFrame
    fold_metrics: pd.DataFrame


NO_METRICS = MetricTables(pd.DataFrame(columns=COLUMNS), pd.DataFrame(columns=RUN_COLUMNS))


def summarise(
    runs: Sequence[Predictions],
    samples: BootstrapSamples,
    classes: Sequence[str],
    *,
    multiclass: bool = False,
    confounded: Confounded | None = None,
    prevalence_C: Sequence[float | None] = (),
    on_run: Callable[[], None] = lambda: None,
) -> MetricTables:
    """`confounded` is None if the study has no audit."""
    by_metric = _measure(runs, samples, on_run)
    by_metric |= {clinical: by_metric[name] for name, clinical in CLINICAL_NAMES.items()}
    across_folds = calibration_metrics(runs, samples)
    if any(prevalence_C):
        across_folds |= _predictive_values(by_metric, np.array(prevalence_C, float)[:, None])
    if confounded is not None:
        by_metric = _withhold_confounded(by_metric, classes, confounded)
    rows, run_rows = [], []

    def add_row(
        name: str, metric: str, values_R: np.ndarray, mean: Estimate, over: str | None
    ) -> None:
        defined = pd.Series(values_R).dropna()
        note = _audit_note(name, metric, confounded or {})
        rows.append(
            [name, metric, mean.value, defined.std(), mean.low, mean.high, len(defined), over, note]
        )

    def add_rows(name: str, metric: str, values_RD: np.ndarray, over: str | None = None) -> None:
        add_row(name, metric, values_RD[:, 0], Estimate.from_samples(values_RD), over)
        for run, value in zip(runs, values_RD[:, 0], strict=True):
            run_rows.append([*run.run_id, name, metric, value, over])

    for column, name in enumerate(classes):
        for metric, values_RCD in by_metric.items():
            add_rows(name, metric, values_RCD[:, column])
    for metric, values_RCD in by_metric.items():
        add_row(MEAN, metric, *_mean_over_classes(values_RCD, classes))
        for run, values_C in zip(runs, values_RCD[:, :, 0], strict=True):
            over = "|".join(compress(classes, ~np.isnan(values_C)))
            run_rows.append([*run.run_id, MEAN, metric, mean_of_defined(values_C), over])
    if multiclass:
        top1_RD = np.stack([_top1_accuracy(run, samples) for run in runs])
        add_rows(MEAN, TOP1 + POOLED if confounded else TOP1, top1_RD, "|".join(classes))
    if len(averaged := mean_over_seeds(runs)) < len(runs):
        of_seeds = _measure(averaged, samples, lambda: None)
        across_folds |= {name + MEAN_OF_SEEDS: of_seeds[name] for name in RANKING_METRICS}
    # These have no value for a single run. They pool all sites, so a confounded class gets none.
    is_confounded_C1 = np.array([[name in (confounded or {})] for name in classes])
    for metric, pooled_RCD in across_folds.items():
        values_RCD = np.where(is_confounded_C1, np.nan, pooled_RCD)
        for name, values_RD in zip(classes, values_RCD.swapaxes(0, 1), strict=True):
            add_row(name, metric, values_RD[:, 0], Estimate.from_samples(values_RD), None)
        add_row(MEAN, metric, *_mean_over_classes(values_RCD, classes))
    by_run = pd.DataFrame(run_rows, columns=RUN_COLUMNS).sort_values(
        list(RunId._fields), kind="stable"
    )
    return MetricTables(pd.DataFrame(rows, columns=COLUMNS), by_run)


def _measure(
    runs: Sequence[Predictions], samples: BootstrapSamples, on_run: Callable[[], None]
) -> dict[str, np.ndarray]:
    """Each metric's values, by run, class and sample."""
    pseudo_counts_C4D = _pseudo_counts_per_case(runs, samples)

    def measure_run(run: Predictions) -> np.ndarray:
        by_class = []
        for labels, scores, predicted, pseudo_counts_4D in zip(
            run.labels_NC.T, run.scores_NC.T, run.predicted_NC.T, pseudo_counts_C4D, strict=True
        ):
            known = labels >= 0
            groups = samples.groups_N[run.rows_N[known]]
            arrays = (labels[known] == 1, scores[known], predicted[known], groups)
            by_class.append(class_metrics(*arrays, samples.weights_GD, pseudo_counts_4D))
        on_run()
        return np.stack(by_class)

    with ThreadPoolExecutor(THREADS) as pool:
        values_RCMD = np.stack(list(pool.map(measure_run, runs)))
    by_metric = dict(zip(METRICS, np.moveaxis(values_RCMD, 2, 0), strict=True))
    # All of a class's metrics come from the same folds, unless no fold has both of its labels.
    has_one_label_RCD = np.isnan(by_metric["auroc"])
    has_both_in_some_run_C1 = ~has_one_label_RCD[..., :1].all(axis=0)
    for metric in ONE_LABEL_METRICS:
        by_metric[metric][has_one_label_RCD & has_both_in_some_run_C1] = np.nan
    return by_metric


def _pseudo_counts_per_case(runs: Sequence[Predictions], samples: BootstrapSamples) -> np.ndarray:
    """For each class, the pseudo-counts divided among all the cases that have the cell's label.

    Each fold so gets its share, however few of the folds have a positive. The number of cases is
    drawn as in Jeffreys' interval, which the result equals when no case is wrong.
    """
    labels_NC = np.concatenate([run.labels_NC for run in runs])
    cases_C2 = np.column_stack([(labels_NC == label).sum(axis=0) for label in (0, 1)])
    shapes_C21 = np.maximum(cases_C2[:, :, None] / times_tested(runs), 1)
    counts_4D = pseudo_counts(samples)
    # All the classes use the same draws, so that a class's interval does not depend on the others.
    quantiles_2D = np.random.default_rng(1).random((2, counts_4D.shape[1]))
    return counts_4D / gammaincinv(shapes_C21, quantiles_2D).repeat(2, axis=1)


def _predictive_values(
    by_metric: Mapping[str, np.ndarray], prevalence_C1: np.ndarray
) -> dict[str, np.ndarray]:
    """PPV and NPV by Bayes' rule, from the mean sensitivity and specificity of all the runs."""
    sensitivity_1CD = mean_of_defined(by_metric["recall"])[None]
    specificity_1CD = mean_of_defined(by_metric["specificity"])[None]
    tp = sensitivity_1CD * prevalence_C1
    fn = prevalence_C1 - tp
    tn = specificity_1CD * (1 - prevalence_C1)
    fp = 1 - prevalence_C1 - tn
    with np.errstate(invalid="ignore"):
        return {"ppv" + AT_PREVALENCE: tp / (tp + fp), "npv" + AT_PREVALENCE: tn / (tn + fn)}


def _withhold_confounded(
    pooled: dict[str, np.ndarray], classes: Sequence[str], confounded: Confounded
) -> dict[str, np.ndarray]:
    """For a confounded class, only the within-site AUROC keeps the metric's plain name."""
    is_confounded_C1 = np.array([[name in confounded] for name in classes])
    plain = {name: np.where(is_confounded_C1, np.nan, values) for name, values in pooled.items()}
    for name, within_site_RD in confounded.items():
        if within_site_RD is not None:
            plain["auroc"][:, classes.index(name)] = within_site_RD
    return plain | {name + POOLED: pooled[name] for name in (pooled if confounded else ["auroc"])}


def _audit_note(name: str, metric: str, confounded: Confounded) -> str | None:
    if metric.endswith(POOLED):
        return "confounded" if confounded and name in (*confounded, MEAN) else None
    if name not in confounded:
        return None
    if metric.endswith((MEAN_OF_SEEDS, AT_PREVALENCE, *CALIBRATION_METRICS)):
        return "confounded"
    if confounded[name] is None:
        return "confounded: not shown to use the lungs"
    return "confounded: " + (
        "within source" if metric == "auroc" else "only the pooled figure exists"
    )


def _top1_accuracy(run: Predictions, samples: BootstrapSamples) -> np.ndarray:
    """The share of images whose likeliest class is one of their findings."""
    is_right_N = (run.predicted_NC & (run.labels_NC == 1)).any(axis=1).astype(int)
    wrong, right = weighted_counts(is_right_N, 2, samples.groups_N[run.rows_N], samples.weights_GD)
    with np.errstate(invalid="ignore"):  # A sample may hold none of this run's groups.
        return right.astype(float) / (right + wrong)


def _mean_over_classes(
    values_RCD: np.ndarray, classes: Sequence[str]
) -> tuple[np.ndarray, Estimate, str]:
    """Each run's mean, the overall mean, and the classes that are in it.

    The overall mean averages the classes' own means, so each class has the same weight.
    """
    means_CD = mean_of_defined(values_RCD)
    is_defined_C = ~np.isnan(means_CD[:, 0])
    means_CD = fill_undefined_samples(means_CD[is_defined_C])
    values_RC = values_RCD[:, is_defined_C, 0]
    # A class that a fold lacks takes its own mean there, and so adds nothing to the spread.
    means_R = mean_of_defined(np.where(np.isnan(values_RC), means_CD[:, 0], values_RC), axis=1)
    means_R[np.isnan(values_RC).all(axis=1)] = np.nan
    return means_R, Estimate.from_samples(means_CD), "|".join(compress(classes, is_defined_C))
