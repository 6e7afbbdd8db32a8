"""The table of patient characteristics, which papers print as their Table 1."""

import numpy as np
import pandas as pd

from cxr_ray.catalog.task import label_matrix
from cxr_ray.evaluation.subgroups import UNKNOWN, subgroup_attributes
from cxr_ray.report.overview import describe_years
from cxr_ray.report.tables import DASH
from cxr_ray.study.settings import Study

MAX_SITE_COLUMNS = 6


def characteristics_table(
    study: Study, used: pd.DataFrame, is_tested_N: np.ndarray
) -> pd.DataFrame:
    """A column for all the images, and one for each part if the split has fixed parts."""
    masks = {"All": np.ones(len(used), bool)}
    if study.split.kind == "site" and len(study.split.test) <= MAX_SITE_COLUMNS:
        masks |= {f"At {site}": (used["site"] == site).to_numpy() for site in study.split.test}
    elif is_tested_N.any() and not is_tested_N.all():
        masks |= {"Not in the test set": ~is_tested_N, "Test": is_tested_N}
    attributes = subgroup_attributes(used).drop(columns=["age", "severity"]).astype(object)
    attributes = attributes.dropna(axis=1, how="all").fillna(UNKNOWN)
    if attributes["source"].nunique() == 1:
        attributes = attributes.drop(columns="source")
    attributes = attributes.astype("category")  # Each column then has a row for every value.
    columns = {title: _column(study, used[mask], attributes[mask]) for title, mask in masks.items()}
    return pd.DataFrame(columns).reindex(list(columns["All"])).fillna(DASH)


def _column(study: Study, images: pd.DataFrame, attributes: pd.DataFrame) -> dict[str, str]:
    """Age and sex count each patient once. The other rows count images."""
    people = images.drop_duplicates("group")
    cells = {"Images": f"{len(images):,}"}
    if images["exam"].notna().any():
        cells["Exams"] = f"{images.groupby(['group', 'exam']).ngroups:,}"
    if images["patient"].notna().any():
        cells["Patients"] = f"{images.dropna(subset='patient')['group'].nunique():,}"
    if years := describe_years(study, images):
        cells["Years"] = years
    if len(ages := people["age"].dropna()):
        lower, median, upper = ages.quantile([0.25, 0.5, 0.75])
        cells["Age, median (quartiles)"] = f"{median:.0f} ({lower:.0f} to {upper:.0f})"
        if len(ages) < len(people):
            cells["Age unknown"] = _count(len(people) - len(ages), len(people))
    for name, values in attributes.items():
        values = values[people.index] if name == "sex" else values
        for value, count in values.value_counts(sort=False).items():
            cells[f"{name[0].upper()}{name[1:]}: {value}"] = _count(count, len(values))
    for name, labels_N in zip(study.classes, label_matrix(images, study.classes).T, strict=True):
        cells[f"With {name}"] = _count((labels_N == 1).sum(), (labels_N >= 0).sum())
    return cells


def _count(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.0%})" if total else DASH
