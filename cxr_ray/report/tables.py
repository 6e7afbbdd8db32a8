"""Metrics as the text that both the page and the terminal show."""

import math

import pandas as pd

from cxr_ray.evaluation.summary import MEAN, TOP1

UNDEFINED = "undefined"
TITLES = {
    "auroc": "AUROC",
    "average_precision": "Average precision",
    "precision": "Precision",
    "recall": "Recall",
    "specificity": "Specificity",
    "npv": "NPV",
    "sensitivity_at_90_specificity": "Sensitivity at 90% specificity",
    "f1": "F1",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    TOP1: "Top-1 accuracy",
}
NO_TEST = "This study has no test set, so it gives models but no figures."


def metric_table(metrics: pd.DataFrame, metric: str) -> pd.DataFrame:
    rows = metrics[metrics["metric"] == metric].set_index("class")
    return pd.DataFrame(
        {
            TITLES[metric]: list(map(_with_spread, rows["mean"], rows["std"])),
            "95% interval": list(map(_interval, rows["ci_low"], rows["ci_high"])),
            "Runs": rows["runs"].astype(str),
        }
    )


def mean_note(metrics: pd.DataFrame, metric: str) -> str:
    names = metrics.set_index(["class", "metric"]).loc[(MEAN, metric), "classes"]
    if not names:
        return "No test fold has both positives and negatives of any class."
    return f"The mean is over {names.replace('|', ', ')}."


def as_text(counts: pd.DataFrame) -> pd.DataFrame:
    return counts.map(lambda count: f"{count:,.1f}" if isinstance(count, float) else f"{count:,}")


def _with_spread(mean: float, std: float) -> str:
    if math.isnan(mean):
        return UNDEFINED
    return f"{mean:.3f}" if math.isnan(std) else f"{mean:.3f} ± {std:.3f}"


def _interval(low: float, high: float) -> str:
    return UNDEFINED if math.isnan(low) else f"{low:.3f} – {high:.3f}"
