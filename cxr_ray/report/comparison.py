"""A table of paired differences, as text and in words."""

import math

import pandas as pd

from cxr_ray.evaluation.differences import WORST
from cxr_ray.evaluation.summary import MEAN
from cxr_ray.report.tables import NONE, number

NOTHING = "No class can be compared: each is confounded, or has too few patients in any one source."


def difference_table(table: pd.DataFrame, run: str) -> pd.DataFrame:
    first, rows = (
        table[table["run"] == name].set_index("class") for name in (table["run"].iloc[0], run)
    )
    cells = {
        "Reference": first["auroc"].map(number),
        "This": rows["auroc"].map(number),
        "Difference": rows["difference"].map(
            lambda value: NONE if math.isnan(value) else f"{value:+.3f}"
        ),
        "95% interval": [
            NONE if math.isnan(low) else f"{low:+.3f} to {high:+.3f}"
            for low, high in zip(rows["ci_low"], rows["ci_high"], strict=True)
        ],
        "Note": rows["detail"].fillna("").mask(rows.index == MEAN, ""),
    }
    if WORST in rows.index and first["detail"][WORST] != rows["detail"][WORST]:
        cells["Note"][WORST] += f", against {first['detail'][WORST]}"
    return pd.DataFrame(cells, rows.index)


def conclusion(table: pd.DataFrame, run: str) -> list[str]:
    """A headline, and what qualifies it."""
    means = table[table["class"] == MEAN].set_index("run")
    mean, reference = means.loc[run], means.index[0]
    if mean["ci_low"] > 0 or mean["ci_high"] < 0:
        relation = "is better than" if mean["ci_low"] > 0 else "is worse than"
    else:
        relation = "is not clearly different from"
    seeds = "patients and seeds"
    if means["trainings"][[reference, run]].min() < 2:
        seeds = "patients, but with a single training not the spread between seeds"
    return [
        f"{run} {relation} {reference}: mean AUROC {mean['auroc']:.3f} against "
        f"{means['auroc'][reference]:.3f}, a difference of {mean['difference']:+.3f} "
        f"({mean['ci_low']:+.3f} to {mean['ci_high']:+.3f}).",
        f"AUROC is within sources. The mean is over {mean['detail'].replace('|', ', ')}.",
        f"The intervals count {seeds}.",
    ]
