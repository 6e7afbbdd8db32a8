"""The audit as tables of text, for the page and the model card."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from cxr_ray.evaluation.shortcut_features import PROBES
from cxr_ray.evaluation.shortcuts import ATTRIBUTE, PROBE_LIMITS, WITHIN_ATTRIBUTE, WORST_SOURCE
from cxr_ray.report.result_tables import cell
from cxr_ray.report.tables import DASH, count_of, format_share

# Each of these is one table, with the checks of audit.csv and the titles of their columns.
POOLED_CHECKS = {"pooled": "Model", "source": "Source"} | {name: name.title() for name in PROBES}
WORST_SOURCE_CHECKS = {name + WORST_SOURCE: name.title() for name in PROBE_LIMITS}
WITHIN_CHECKS = {"within_source": "Model", "within_source_view": "Model, same view"}
WITHIN_CHECKS |= {f"{name}_within_source": name.title() for name in PROBES}
GAIN_CHECKS = {f"gain_over_{name}": name.title() for name in PROBES}
WORST_CHECKS = {"worst_group_auroc": "Lowest AUROC", "worst_group_miss_rate": "Highest miss rate"}


def checks_table(checks: pd.DataFrame, titles: dict[str, str]) -> pd.DataFrame:
    """A row for each class. The lines of a cell are its value, its interval and any detail."""
    rows = checks[checks["check"].isin(titles)]
    figures = map(_with_interval, rows["value"], rows["ci_low"], rows["ci_high"])
    details = rows["detail"].fillna("")
    cells = [f"{figure}\n{detail}".strip() for figure, detail in zip(figures, details, strict=True)]
    table = rows.assign(cell=cells).pivot(index="class", columns="check", values="cell")
    return table.loc[rows["class"].unique()].filter(list(titles)).rename(columns=titles)


def attribute_checks(checks: pd.DataFrame) -> dict[str, str]:
    """The checks on the scanner, the attributes and hidden sources, with their columns' titles."""
    titles: dict[str, str] = {}
    for check in checks["check"].unique():
        if check.startswith(ATTRIBUTE):
            name = check.removeprefix(ATTRIBUTE)
            titles |= {check: f"By {name} alone", WITHIN_ATTRIBUTE + name: f"Model, same {name}"}
    return titles


def subgroup_table(rows: pd.DataFrame) -> pd.DataFrame:
    """A subgroup that is too small to judge gets an asterisk, and no AUROC."""
    rows = rows[rows.groupby("attribute")["subgroup"].transform("size") > 1]
    names = rows["attribute"] + ": " + rows["subgroup"] + np.where(rows["judged"], "", " *")
    table = pd.DataFrame(index=names)
    for title, label in (("Positives", "positive"), ("Negatives", "negative")):
        counts = zip(rows[f"{label}s"], rows[f"{label}_groups"], strict=True)
        table[title] = [f"{images:,}\n{count_of(groups, 'patient')}" for images, groups in counts]
    table["AUROC"] = list(map(_with_interval, rows["auroc"], rows["auroc_low"], rows["auroc_high"]))
    table["AUROC gap"] = _gaps(rows, "auroc", "{:+.2f}".format)
    table.loc[~rows["judged"].to_numpy(), ["AUROC", "AUROC gap"]] = DASH
    # Clinicians read sensitivity and specificity, which are 1 less the two rates of subgroups.csv.
    for title, rate in (("Sensitivity", "miss_rate"), ("Specificity", "false_alarm_rate")):
        figures = 1 - rows[[rate, f"{rate}_high", f"{rate}_low"]].to_numpy()
        table[title] = [cell(value, low, high, format_share) for value, low, high in figures]
        table[f"{title} gap"] = _gaps(rows, rate, "{:+.0%}".format, sign=-1)
    return table


def _gaps(
    rows: pd.DataFrame, figure: str, show: Callable[[float], str], sign: int = 1
) -> list[str]:
    gaps = sign * rows[[f"{figure}_gap", f"{figure}_gap_low", f"{figure}_gap_high"]].to_numpy()
    is_reference = rows["subgroup"] == rows["reference"]
    return [
        "reference" if is_it else cell(gap, min(ends), max(ends), show)
        for (gap, *ends), is_it in zip(gaps, is_reference, strict=True)
    ]


def _with_interval(value: float, low: float, high: float) -> str:
    return DASH if math.isnan(value) else f"{value:.3f}\n{low:.2f} to {high:.2f}"
