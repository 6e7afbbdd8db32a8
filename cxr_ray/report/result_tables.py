"""The report's main tables. A cell has its figure, and below that its 95% interval."""

import math
from collections.abc import Callable, Sequence

import pandas as pd

from cxr_ray.evaluation.summary import AT_PREVALENCE, MEAN, POOLED
from cxr_ray.report.tables import DASH, format_share, metric_title
from cxr_ray.study.settings import EvaluationSettings

CLINICAL_METRICS = ("sensitivity", "specificity", "ppv", "npv")
# These are in other tables, or are a second name for one that is.
SHOWN_ELSEWHERE = (*CLINICAL_METRICS, "auroc", "recall", "precision")


def main_table(
    metrics: pd.DataFrame, points: pd.DataFrame, settings: EvaluationSettings
) -> pd.DataFrame:
    """A row for each class, with its prevalence, its threshold and what that threshold gives."""
    points = points.set_index("class")
    positives = points["true_positives"] + points["false_negatives"]
    cases = positives + points["true_negatives"] + points["false_positives"]
    table = pd.DataFrame(index=points.index)
    table["Prevalence"] = [
        f"{format_share(share)}\n{count:,} of {total:,}"
        for share, count, total in zip(points["prevalence"], positives, cases, strict=True)
    ]
    table["AUROC"] = cells(metrics, "auroc")
    if points["threshold"].notna().any():
        table["Threshold"] = points.apply(_threshold, axis=1)
    for metric in CLINICAL_METRICS:
        table[metric_title(metric)] = cells(metrics, metric, format_share)
    if settings.prevalence:
        stated = [settings.value("prevalence", name) for name in table.index]
        is_one_for_all = not isinstance(settings.prevalence, dict)
        at = format_share(stated[0] or 0) if is_one_for_all else "a stated"
        below = ["" if is_one_for_all or not x else f"\nat {format_share(x)}" for x in stated]
        for metric in ("ppv", "npv"):
            figures = cells(metrics, metric + AT_PREVALENCE, format_share)[table.index]
            table[f"{metric.upper()} at {at} prevalence"] = figures + below
    return table


def table_of(metrics: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """A column for each of these metrics."""
    table = pd.DataFrame({metric_title(name): cells(metrics, name) for name in names})
    table = table.reindex(metrics["class"].unique()).fillna(DASH)  # Top-1 accuracy has one row.
    return table.drop(MEAN) if len(table) == 2 else table


def other_metrics(metrics: pd.DataFrame) -> list[str]:
    names = metrics["metric"].unique()
    return [x for x in names if not x.endswith(POOLED) and not _is_shown_elsewhere(x)]


def pooled_metrics(metrics: pd.DataFrame) -> list[str]:
    second_names = ("recall" + POOLED, "precision" + POOLED)
    return [x for x in metrics["metric"].unique() if x.endswith(POOLED) and x not in second_names]


def site_table(rows: pd.DataFrame) -> pd.DataFrame:
    """One class's rows of sites.csv, with a row for each site."""
    rows = rows.assign(**{"class": rows["site"]})
    counts = rows.drop_duplicates("site").set_index("site")
    table = pd.DataFrame(index=counts.index)
    if counts["positives"].notna().any():
        table["With the finding"] = counts["positives"].map("{:,}".format)
        table["Without"] = counts["negatives"].map("{:,}".format)
    table["AUROC"] = cells(rows, "auroc")
    for metric in CLINICAL_METRICS:
        table[metric_title(metric)] = cells(rows, metric, format_share)
    return table


def two_by_two(point: pd.Series) -> pd.DataFrame:
    """From a row of operating_points.csv."""
    counts = {
        "Has it": [point["true_positives"], point["false_negatives"]],
        "Does not": [point["false_positives"], point["true_negatives"]],
    }
    return pd.DataFrame(counts, ["Model positive", "Model negative"]).map("{:,}".format)


def cells(
    metrics: pd.DataFrame, metric: str, show: Callable[[float], str] = "{:.2f}".format
) -> pd.Series:
    """One metric's cells, by class."""
    rows = metrics[metrics["metric"] == metric].set_index("class")
    figures = zip(rows["mean"], rows["ci_low"], rows["ci_high"], strict=True)
    return pd.Series([cell(*figure, show) for figure in figures], rows.index, object)


def cell(value: float, low: float, high: float, show: Callable[[float], str]) -> str:
    if math.isnan(value):
        return DASH
    return show(value) if math.isnan(low) else f"{show(value)}\n{show(low)} to {show(high)}"


def _is_shown_elsewhere(metric: str) -> bool:
    return (
        metric in SHOWN_ELSEWHERE
        or metric.endswith(AT_PREVALENCE)
        or metric.startswith("calibration")
    )


def _threshold(point: pd.Series) -> str:
    lowest, highest = (_significant(point[f"{end}_threshold"]) for end in ("lowest", "highest"))
    mean = _significant(point["threshold"])
    return mean if lowest == highest else f"{mean}\n{lowest} to {highest}"


def _significant(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
