"""A class's figures by sex, age band, view, site, severity, scanner and the study's attributes."""

import numpy as np
import pandas as pd

from cxr_ray.catalog.attributes import attribute_columns
from cxr_ray.catalog.filters import as_numbers
from cxr_ray.evaluation.bootstrap import Estimate, mean_of_defined
from cxr_ray.evaluation.class_predictions import EXCLUDED, MIN_GROUPS, ClassPredictions, LabelCounts

AGE_BANDS = {"under 18": 0, "18–39": 18, "40–59": 40, "60–79": 60, "80 and over": 80}
UNKNOWN = "unknown"
PATIENT_ATTRIBUTES = ("sex", "age", "view", "severity")
MIN_GROUPS_WITH_A_VALUE = 5
MAX_VALUES = 20
NUMBER_BANDS = 3
FIGURES = ("auroc", "miss_rate", "false_alarm_rate")
COLUMN_TYPES = {
    **dict.fromkeys(("attribute", "subgroup"), str),
    **dict.fromkeys(LabelCounts._fields, int),
    **{figure + suffix: float for figure in FIGURES for suffix in ("", "_low", "_high")},
    "judged": bool,
    "reference": object,  # the attribute's largest subgroup. A gap is this subgroup less that one.
    **{f"{figure}_gap{suffix}": float for figure in FIGURES for suffix in ("", "_low", "_high")},
}


def subgroup_attributes(images: pd.DataFrame) -> pd.DataFrame:
    """A column for each attribute, with each image's subgroup. Null is unknown."""
    age_edges = [*AGE_BANDS.values(), np.inf]
    severity = (
        images["severity"].astype(object).groupby(images["site"]).transform(_bands_of_numbers)
    )
    columns = {
        "sex": _merge_rare_values(images["sex"], images["group"]),
        "age": pd.cut(images["age"].astype(float), age_edges, right=False, labels=list(AGE_BANDS)),
        "view": _merge_rare_values(images["view"], images["group"]),
        "source": images["site"],
        "severity": _merge_rare_values(severity, images["group"]),
    }
    if images["hospital"].notna().any():
        columns["source"] = images["source"]
        columns["site"] = _merge_rare_values(images["site"], images["group"])
    if images["scanner"].notna().any():
        columns["scanner"] = _merge_rare_values(images["scanner"], images["group"])
    for name, column in attribute_columns(images).items():
        values = images[column].astype(object)
        if values.nunique() > MAX_VALUES:
            values = _bands_of_numbers(values)
        columns[column if name in columns else name] = _merge_rare_values(values, images["group"])
    return pd.DataFrame(columns)


def subgroup_table(
    model: ClassPredictions, attributes: pd.DataFrame, strata_N: np.ndarray
) -> pd.DataFrame:
    """A row for each subgroup. Its AUROC counts only the pairs within a stratum."""
    rows = []
    for attribute, values in attributes.items():
        # Only positives have a severity, so each severity is compared with all the negatives.
        always_included_N = (model.labels_N == 0) & (attribute == "severity")
        is_divided_N = (model.labels_N >= 0) & ~always_included_N
        if values[is_divided_N].isna().all():
            continue
        masks: dict[str | None, np.ndarray]
        masks = {value: (values == value).to_numpy() for value in _sorted_values(values)}
        largest = max(masks, key=lambda value: (masks[value] & is_divided_N).sum())
        masks[None] = values.isna().to_numpy()
        masks = {
            value: mask_N | always_included_N
            for value, mask_N in masks.items()
            if (mask_N & is_divided_N).any()
        }
        figures = {value: _figures(model, mask_N, strata_N) for value, mask_N in masks.items()}
        for value, mask_N in masks.items():
            row = [attribute, value or UNKNOWN, *model.counts(mask_N)]
            for figure_D in figures[value]:
                row += Estimate.from_samples(figure_D[None])
            is_judged = (model.large_strata(np.where(mask_N, strata_N, EXCLUDED)) != EXCLUDED).any()
            row += [is_judged, largest]
            for gap_D in figures[value] - figures[largest]:
                row += Estimate() if value == largest else Estimate.from_samples(gap_D[None])
            rows.append(row)
    return pd.DataFrame(rows, columns=list(COLUMN_TYPES)).astype(COLUMN_TYPES)


def worst_subgroup(table: pd.DataFrame, figure: str) -> tuple[Estimate, str | None]:
    """The worst value of `figure` among the subgroups that are large enough, and its subgroup."""
    is_large = table["judged"] if figure == "auroc" else table["positive_groups"] >= MIN_GROUPS
    has_alternatives = table.groupby("attribute")["subgroup"].transform("size") > 1
    values = table.loc[is_large & has_alternatives, figure].dropna()
    if values.empty:
        return Estimate(), None
    row = table.loc[values.idxmin() if figure == "auroc" else values.idxmax()]
    estimate = Estimate(row[figure], row[f"{figure}_low"], row[f"{figure}_high"])
    return estimate, f"{row.attribute}: {row.subgroup}"


def quantile_bands(values: pd.Series, count: int) -> pd.Series:
    """Divide numbers into `count` equally large bands, with names such as `4–9`."""
    bands = values.groupby(pd.qcut(values, count, duplicates="drop"), observed=True)
    ends = zip(bands.transform("min"), bands.transform("max"), strict=True)
    names = pd.Series([f"{low:g}–{high:g}" for low, high in ends], values.index, object)
    return names.where(values.notna())


def _figures(model: ClassPredictions, mask_N: np.ndarray, strata_N: np.ndarray) -> np.ndarray:
    """Each of `FIGURES` in one subgroup, for each sample. The AUROC is the mean over the runs."""
    auroc_RD = model.auroc(np.where(mask_N, strata_N, EXCLUDED))
    return np.vstack([mean_of_defined(auroc_RD), *model.error_rates(mask_N)])


def _sorted_values(values: pd.Series) -> list[str]:
    """Bands are sorted by the number that they start with, and names by the alphabet."""
    names = values.dropna().drop_duplicates().sort_values()
    if values.dtype == "category":
        return list(names)
    starts = as_numbers(names.astype(str).str.extract(r"^([\d.]+)")[0])
    return list(names[starts.sort_values(kind="stable").index])


def _bands_of_numbers(values: pd.Series) -> pd.Series:
    """Numbers with many different values are grouped into tertiles. Names and codes stay."""
    scores = as_numbers(values)
    if scores.count() < values.count() or scores.nunique() <= 2 * NUMBER_BANDS:
        return values
    return quantile_bands(scores, NUMBER_BANDS)


def _merge_rare_values(values: pd.Series, groups: pd.Series) -> pd.Series:
    """Rare values become `other`, since free text could name a patient in the report."""
    sizes = groups.groupby(values).nunique().nlargest(MAX_VALUES)
    is_rare = values.notna() & ~values.isin(sizes.index[sizes >= MIN_GROUPS_WITH_A_VALUE])
    return values.astype(object).mask(is_rare, "other")
