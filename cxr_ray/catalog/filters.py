"""A source's `filter` and `relabel`: which of its images a study uses, and under what names."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache

import pandas as pd

from cxr_ray.catalog.entry import MISSING, parse_labels, parse_view
from cxr_ray.catalog.findings import NORMAL, Findings, spelled
from cxr_ray.errors import InputError, located, nearest
from cxr_ray.study.settings import Range, Rule, Source

FILTERED = "outside the source's filter"


def new_names(sources: Mapping[str, Source]) -> set[str]:
    """The labels that the study file itself gives."""
    return {
        located(f"sources.{name}", _one_label, text)
        for name, source in sources.items()
        for text in (*source.relabel.values(), *classes_of_rules([source]))
    }


def apply_filter(
    images: pd.DataFrame, name: str, source: Source, named: Collection[str], classes: frozenset[str]
) -> pd.DataFrame:
    """An image follows the first rule that it meets. A rule's new label rules the `classes` out."""
    if not (rules := source.filter):
        return images
    setting, images = f"sources.{name}.filter", images.copy()
    # Also where the file is missing: the study may not want it.
    left = images["excluded"].isna() | (images["excluded"] == MISSING)
    for rule in rules:
        met = left & _meets(images, rule, named, setting)
        left &= ~met
        if rule.relabel:
            label = spelled(rule.relabel, named, setting)
            old = images["findings"]
            images["findings"] = old.mask(met, old.map(lambda k, c=label: _only(k, c, classes)))
    usable = images["excluded"].isna()
    if usable.any() and not (usable & ~left).any():
        raise InputError(
            f"{setting} keeps none of the source's images; an unknown value meets no rule"
        )
    images.loc[left, "excluded"] = FILTERED
    return images


def apply_relabel(
    images: pd.DataFrame, name: str, source: Source, named: Collection[str]
) -> pd.DataFrame:
    """A new name is present if any of its old ones is, and ruled out if all of them are."""
    if not source.relabel:
        return images
    setting = f"sources.{name}.relabel"
    seen = {finding for known in set(images["findings"]) for finding in known.present}
    to_new = {finding: finding for finding in seen} | {
        spelled(old, named, setting): spelled(new, named, setting)
        for old, new in source.relabel.items()
    }

    @cache
    def renamed(known: Findings) -> Findings:
        present, absent = (frozenset(to_new.get(old, old) for old in names) for names in known)
        present = present - {NORMAL} or present
        open_still = {new for old, new in to_new.items() if old not in known.absent}
        return Findings(present, absent - present - open_still)

    return images.assign(findings=images["findings"].map(renamed))


def _one_label(text: str) -> str:
    if len(labels := parse_labels(text)) != 1:
        raise ValueError(f"relabel takes one name, not {text!r}")
    return next(iter(labels))


def classes_of_rules(sources: Iterable[Source]) -> list[str]:
    return [rule.relabel for source in sources for rule in source.filter if rule.relabel]


@cache
def _only(known: Findings, label: str, classes: frozenset[str]) -> Findings:
    """A finding that the image had never becomes a negative."""
    return Findings(frozenset({label}), (known.absent | classes) - known.present - {label})


def _meets(images: pd.DataFrame, rule: Rule, named: Collection[str], setting: str) -> pd.Series:
    wanted, unwanted = (
        {spelled(finding, named, setting) for finding in names}
        for names in (rule.label, rule.without)
    )
    met = images["findings"].map(
        lambda known: (not wanted or bool(wanted & known.present)) and unwanted <= known.absent
    )
    views = tuple(parse_view(view) or view for view in rule.view)
    for column, allowed in (("view", views), ("age", rule.age), ("severity", rule.severity)):
        if isinstance(allowed, Range):
            met &= _within(images[column], allowed)
        elif allowed:
            met &= _among(images[column], allowed, f"{setting}.{column}")
    return met


def as_numbers(values: pd.Series) -> pd.Series:
    """NaN where there is none. A decimal comma counts as a point."""
    return pd.to_numeric(values.astype("str").str.replace(",", "."), errors="coerce")


def _within(values: pd.Series, allowed: Range) -> pd.Series:
    numbers = as_numbers(values)
    low = numbers.min() if allowed.min is None else allowed.min
    return numbers.between(low, numbers.max() if allowed.max is None else allowed.max)


def _among(values: pd.Series, allowed: tuple[str, ...], setting: str) -> pd.Series:
    folded, known = values.astype("str").str.casefold(), set(values.dropna())
    for value in allowed:
        if not (folded == value.casefold()).any():
            hint = f"the nearest is {nearest(value, known)!r}" if known else "the source gives none"
            raise InputError(f"{setting}: no image has {value!r}; {hint}")
    return folded.isin([value.casefold() for value in allowed])
