"""The audit as tables of text, for the page and the model card."""

import math

import numpy as np
import pandas as pd

from cxr_ray.evaluation.shortcut_features import PROBES
from cxr_ray.evaluation.shortcuts import ATTRIBUTE, PROBE_LIMITS, WITHIN_ATTRIBUTE, WORST_SOURCE
from cxr_ray.report.tables import DASH

# Each of these is one table, with the checks of audit.csv and the titles of their columns.
POOLED_CHECKS = {"pooled": "Model", "source": "Source"} | {name: name.title() for name in PROBES}
WORST_SOURCE_CHECKS = {name + WORST_SOURCE: name.title() for name in PROBE_LIMITS}
WITHIN_CHECKS = {"within_source": "Model", "within_source_view": "Model, same view"}
WITHIN_CHECKS |= {f"{name}_within_source": name.title() for name in PROBES}
GAIN_CHECKS = {f"gain_over_{name}": name.title() for name in PROBES}
WORST_CHECKS = {"worst_group_auroc": "Lowest AUROC", "worst_group_miss_rate": "Highest miss rate"}
SUBGROUP_FIGURES = {"auroc": "AUROC", "miss_rate": "Miss rate", "false_alarm_rate": "False alarms"}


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
    """A subgroup that is too small to judge gets an asterisk."""
    names = rows["attribute"] + ": " + rows["subgroup"] + np.where(rows["judged"], "", " *")
    table = pd.DataFrame(index=names)
    for title, label in (("Positives", "positive"), ("Negatives", "negative")):
        counts = zip(rows[f"{label}s"], rows[f"{label}_groups"], strict=True)
        table[title] = [f"{images:,}\n{groups:,} patients" for images, groups in counts]
    for name, title in SUBGROUP_FIGURES.items():
        table[title] = list(
            map(_with_interval, rows[name], rows[f"{name}_low"], rows[f"{name}_high"])
        )
    return table


def _with_interval(value: float, low: float, high: float) -> str:
    return DASH if math.isnan(value) else f"{value:.3f}\n{low:.2f} to {high:.2f}"
