"""A table of paired differences, as text and in words. Its first run is the reference."""

import math

import pandas as pd

from cxr_ray.evaluation.differences import WORST_SUBGROUP
from cxr_ray.evaluation.summary import MEAN
from cxr_ray.report.tables import DASH, format_number, join_names

NOTHING_TO_COMPARE = (
    "No class can be compared: each is confounded, or has too few patients in any one source."
)


def difference_table(differences: pd.DataFrame, run: str) -> pd.DataFrame:
    reference = differences[differences["run"] == differences["run"].iloc[0]].set_index("class")
    rows = differences[differences["run"] == run].set_index("class")
    aurocs = pd.DataFrame({"Reference": reference["auroc"], "This": rows["auroc"]})
    table = aurocs.map(format_number)
    table["Difference"] = rows["difference"].map("{:+.3f}".format, na_action="ignore").fillna(DASH)
    table["95% interval"] = list(map(_interval, rows["ci_low"], rows["ci_high"]))
    table["Note"] = rows["detail"].fillna("").mask(rows.index == MEAN, "")
    worst_of_reference = reference["detail"].get(WORST_SUBGROUP)
    if worst_of_reference != rows["detail"].get(WORST_SUBGROUP):
        table.loc[WORST_SUBGROUP, "Note"] += f", against {worst_of_reference}"
    return table


def describe_difference(differences: pd.DataFrame, run: str) -> list[str]:
    """A headline, followed by the sentences that qualify it."""
    means = differences[differences["class"] == MEAN].set_index("run")
    mean = means.loc[run]
    reference = means.index[0]
    relation = "is not clearly different from"
    if mean["ci_low"] > 0:
        relation = "is better than"
    elif mean["ci_high"] < 0:
        relation = "is worse than"
    counted = "patients and seeds"
    if means["trainings"][[reference, run]].min() < 2:
        counted = "patients, but with a single training not the spread between seeds"
    return [
        f"{run} {relation} {reference}: mean AUROC {mean['auroc']:.3f} against "
        f"{means['auroc'][reference]:.3f}, a difference of {mean['difference']:+.3f} "
        f"({_interval(mean['ci_low'], mean['ci_high'])}).",
        f"The AUROC is within sources, for {join_names(mean['detail'].split('|'))}.",
        f"The intervals count {counted}.",
    ]


def _interval(low: float, high: float) -> str:
    return DASH if math.isnan(low) else f"{low:+.3f} to {high:+.3f}"
