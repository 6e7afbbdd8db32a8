"""A source's `filter` and `relabel`: which of its images a study uses, and under what labels.

In this module, `names` are all the findings that the sources and the study file name.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from functools import cache, partial

import pandas as pd

from cxr_ray.catalog.attributes import PREFIX
from cxr_ray.catalog.findings import NORMAL, Labels, diseases_among, resolve_finding
from cxr_ray.catalog.records import FILTERED, MISSING, parse_findings
from cxr_ray.catalog.views import parse_view
from cxr_ray.errors import InputError, closest_match, parse_at
from cxr_ray.study.source_settings import FilterRule, NumberRange, SourceSettings


def new_label_names(sources: Mapping[str, SourceSettings]) -> set[str]:
    """The labels that the study file gives through either kind of `relabel`."""
    names: set[str] = set()
    for name, source in sources.items():
        for text in (*source.relabel.values(), *rule_labels([source])):
            parsed = parse_at(f"sources.{name}", parse_findings, text)
            if len(parsed) != 1:
                raise InputError(f"sources.{name}: relabel takes one name, not {text!r}")
            names |= parsed
    return names


def rule_labels(sources: Iterable[SourceSettings]) -> list[str]:
    return [rule.relabel for source in sources for rule in source.filter if rule.relabel]


def apply_filter(
    images: pd.DataFrame,
    rules: Collection[FilterRule],
    setting: str,
    names: Collection[str],
    exclusive_classes: frozenset[str],
) -> None:
    """Each image follows the first rule that it meets. One that meets none is left out.

    An image that a rule relabels becomes a negative for the other `exclusive_classes`.
    """
    # Missing files are filtered too, since the study may not want them at all.
    unmatched = images["excluded"].isna() | (images["excluded"] == MISSING)
    for rule in rules:
        matched = unmatched & _meets(images, rule, names, setting)
        unmatched &= ~matched
        if rule.relabel:
            label = resolve_finding(rule.relabel, names, setting)
            relabelled = images["labels"].map(partial(_as_one_class, label, exclusive_classes))
            images["labels"] = images["labels"].mask(matched, relabelled)
    usable = images["excluded"].isna()
    if usable.any() and unmatched[usable].all():
        raise InputError(f"{setting} keeps none of the images; an unknown value meets no rule")
    images.loc[unmatched, "excluded"] = FILTERED


def apply_relabel(
    images: pd.DataFrame, relabel: Mapping[str, str], setting: str, names: Collection[str]
) -> None:
    """A new label is positive if any of its old ones is, and negative if all of them are."""
    new_names = {name: name for labels in set(images["labels"]) for name in labels.positive}
    for old, new in relabel.items():
        new_names[resolve_finding(old, names, setting)] = resolve_finding(new, names, setting)

    @cache
    def rename(labels: Labels) -> Labels:
        positive = frozenset(new_names.get(name, name) for name in labels.positive)
        negative = frozenset(new_names.get(name, name) for name in labels.negative)
        positive = positive - {NORMAL} if diseases_among(positive) else positive
        possible = {new for old, new in new_names.items() if old not in labels.negative}
        return Labels(positive, negative - positive - possible)

    images["labels"] = images["labels"].map(rename)


def as_numbers(values: pd.Series) -> pd.Series:
    """NaN where a value is not a number. A decimal comma counts as a point."""
    return pd.to_numeric(values.astype("str").str.replace(",", "."), errors="coerce")


@cache
def _as_one_class(label: str, exclusive_classes: frozenset[str], old: Labels) -> Labels:
    """A finding that the image had before becomes unknown, and never negative."""
    return Labels(frozenset({label}), (old.negative | exclusive_classes) - old.positive - {label})


def _meets(
    images: pd.DataFrame, rule: FilterRule, names: Collection[str], setting: str
) -> pd.Series:
    wanted = {resolve_finding(finding, names, setting) for finding in rule.label}
    unwanted = {resolve_finding(finding, names, setting) for finding in rule.without}
    meets = images["labels"].map(lambda labels: unwanted <= labels.negative)
    if wanted:
        meets &= images["labels"].map(lambda labels: not wanted.isdisjoint(labels.positive))
    views = tuple(parse_view(view) or view for view in rule.view)
    conditions = {"view": views, "age": rule.age, "severity": rule.severity}
    conditions |= {PREFIX + name: allowed for name, allowed in rule.attributes.items()}
    for column, allowed in conditions.items():
        if isinstance(allowed, NumberRange):
            meets &= as_numbers(images[column]).between(
                -math.inf if allowed.min is None else allowed.min,
                math.inf if allowed.max is None else allowed.max,
            )
        elif allowed:
            meets &= _is_among(images[column], allowed, f"{setting}.{column.removeprefix(PREFIX)}")
    return meets


def _is_among(values: pd.Series, allowed: tuple[str, ...], setting: str) -> pd.Series:
    lower_case = values.astype("str").str.casefold()
    for value in allowed:
        if not (lower_case == value.casefold()).any():
            hint = "the source gives none"
            if values.notna().any():
                hint = f"the nearest is {closest_match(value, values.dropna())!r}"
            raise InputError(f"{setting}: no image has {value!r}; {hint}")
    return lower_case.isin([value.casefold() for value in allowed])
