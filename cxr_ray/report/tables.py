"""Metrics as tables of text, for both the page and the terminal."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.evaluation.metrics import CLINICAL_NAMES, METRICS
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.reliability import CALIBRATION_METRICS
from cxr_ray.evaluation.summary import MEAN, MEAN_OF_SEEDS, POOLED, RANKING_METRICS, TOP1

MAX_NAMES = 12
UNDEFINED = "undefined"
DASH = "–"
NO_CLASS = "No finding of the study"
TITLES = METRICS | CALIBRATION_METRICS | {TOP1: "Top-1 accuracy"}
TITLES |= {clinical: METRICS[name] for name, clinical in CLINICAL_NAMES.items()}
TITLES |= {name + MEAN_OF_SEEDS: f"{METRICS[name]}, mean of seeds" for name in RANKING_METRICS}


class ConfusionMatrix(NamedTuple):
    counts: pd.DataFrame  # Rows are the labels, and columns are the predictions.
    shares: np.ndarray  # of the images that have the row's label


def metric_title(metric: str) -> str:
    title = TITLES[metric.removesuffix(POOLED)]
    return f"{title}, pooled" if metric.endswith(POOLED) else title


def metric_table(metrics: pd.DataFrame, metric: str) -> pd.DataFrame:
    rows = metrics[metrics["metric"] == metric].set_index("class")
    if len(rows) == 2:  # The mean of one class would only repeat it.
        rows = rows.drop(MEAN)
    table = pd.DataFrame(index=rows.index)
    table[metric_title(metric)] = list(map(_mean_and_std, rows["mean"], rows["std"]))
    table["95% interval"] = list(map(_interval, rows["ci_low"], rows["ci_high"]))
    table["Runs"] = rows["runs"].astype(str)
    if "note" in rows and rows["note"].notna().any():
        table[rows["note"].notna() & rows["mean"].isna()] = DASH
        table["Audit"] = rows["note"].fillna("")
    return table


def classes_in_mean(metrics: pd.DataFrame, metric: str) -> str:
    """It is empty if the mean is plainly that of all the classes in the table."""
    rows = metrics[metrics["metric"] == metric].set_index("class")
    names = rows["classes"].fillna("")[MEAN].split("|")
    others = [name for name in rows.index if name not in (*names, MEAN)]
    return f"The mean leaves out {join_names(others)}." if others and any(names) else ""


def mean_of_seeds_sentence(metrics: pd.DataFrame) -> str:
    """It is empty if the study has one seed."""
    rows = metrics[(metrics["class"] == MEAN) & (metrics["metric"] == "auroc" + MEAN_OF_SEEDS)]
    if rows["mean"].isna().all():
        return ""
    row = rows.iloc[0]
    return (
        "With the probabilities of each fold's seeds averaged, as `predict` does, the mean AUROC "
        f"over {count_of(len(row['classes'].split('|')), 'class')} is {row['mean']:.3f} "
        f"({_interval(row['ci_low'], row['ci_high'])})."
    )


def fold_table(fold_metrics: pd.DataFrame) -> pd.DataFrame:
    """As in CoVScreen: each run's mean over all the classes, whatever the audit says."""
    rows = fold_metrics[fold_metrics["class"] == MEAN]
    means = rows.pivot(index=list(RunId._fields), columns="metric", values="value")
    for pooled in means.filter(like=POOLED):
        means[pooled.removesuffix(POOLED)] = means[pooled]
    columns = ["precision", "recall", "f1", TOP1 if TOP1 in means else "accuracy", "auroc"]
    table = means[columns].map(format_number).set_axis([str(RunId(*run)) for run in means.index])
    table.loc[MEAN] = [_mean_and_std(means[name].mean(), means[name].std()) for name in columns]
    return table.rename(columns=TITLES).rename_axis(columns=None)


def confusion_matrix(runs: Sequence[Predictions], classes: dict[str, int]) -> ConfusionMatrix:
    """For exclusive classes. `classes` has each class's column."""
    names = list(classes)

    def indicators(values_by_run: list[np.ndarray]) -> np.ndarray:
        return (np.concatenate(values_by_run)[:, list(classes.values())] == 1).astype(int)

    labels_NC = indicators([run.labels_NC for run in runs])
    counts = labels_NC.T @ indicators([run.predicted_NC for run in runs])
    shares = counts / labels_NC.sum(axis=0).clip(min=1)[:, None]
    return ConfusionMatrix(pd.DataFrame(counts, names, names), shares)


def join_words(items: Sequence[str], conjunction: str = "and") -> str:
    """For example, `a, b and c`."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def join_names(names: Sequence[str]) -> str:
    """Like `join_words`, but a long list ends in `3 more`."""
    if len(names) > MAX_NAMES:
        names = [*names[:MAX_NAMES], f"{len(names) - MAX_NAMES} more"]
    return join_words(names)


def with_interval(value: float, row: pd.Series) -> str:
    return f"{value:.2f} ({row['ci_low']:.2f}–{row['ci_high']:.2f})"


def count_of(number: int, noun: str) -> str:
    """For example, `1 run` or `2 classes`."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def format_number(value: float) -> str:
    return DASH if math.isnan(value) else f"{value:.3f}"


def format_counts(counts: pd.DataFrame) -> pd.DataFrame:
    return counts.map("{:,.0f}".format)


def format_share(share: float) -> str:
    """A percentage. It has a decimal only near 0% and 100%, where that matters."""
    if math.isnan(share):
        return DASH
    decimals = 0 if 0.1 <= share <= 0.95 else 1 if 0.001 <= share <= 0.999 else 2
    return f"{round(100 * share, decimals):g}%"


def _mean_and_std(mean: float, std: float) -> str:
    if math.isnan(mean):
        return UNDEFINED
    return f"{mean:.3f}" if math.isnan(std) else f"{mean:.3f} ± {std:.3f}"


def _interval(low: float, high: float) -> str:
    return UNDEFINED if math.isnan(low) else f"{low:.3f} – {high:.3f}"
