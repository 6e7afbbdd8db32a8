"""All of a study's sources as one table, with a row for every listed image."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import pandas as pd

from cxr_ray.catalog import filters
from cxr_ray.catalog.attributes import attribute_columns
from cxr_ray.catalog.columns import map_distinct
from cxr_ray.catalog.findings import (
    VOCABULARY,
    Labels,
    complete_labels,
    resolve_finding,
    spelling_key,
)
from cxr_ray.catalog.readers import READERS
from cxr_ray.catalog.records import MISSING, UNLABELLED, UNREADABLE
from cxr_ray.catalog.sources import SourceAccount, read_source
from cxr_ray.catalog.views import NOT_FRONTAL
from cxr_ray.errors import InputError
from cxr_ray.storage.paths import list_remote_files
from cxr_ray.study.source_settings import SourceSettings

MAX_SHARE_OF_FILES_LOST = 0.01
MIN_IMAGES_OF_A_SITE = 10  # A source's smaller hospitals count as one site, under its own name.
Sources = Mapping[str, SourceSettings]


class ListedImages(NamedTuple):
    images: pd.DataFrame
    accounts: dict[str, SourceAccount]  # by source


def list_images(
    sources: Sources, classes: Iterable[str] = (), multiclass: bool = False, quick: bool = False
) -> ListedImages:
    """A row for each `ImageRecord`, sorted so that the order of a source's rows never matters.

    It adds the columns `image_id`, `source`, `site`, `priority` and `has_frontal_file`. A finding
    that is one of `classes` takes that spelling. `quick` is for `check`, and reads fewer headers.
    """
    listed, accounts = {}, {}
    for name, source in sources.items():
        listed[name], accounts[name] = read_source(name, source, quick)
    distinct_labels = {labels for table in listed.values() for labels in table["labels"]}
    in_sources = {finding for labels in distinct_labels for finding in labels.positive}
    spellings = _choose_spellings(in_sources | filters.new_label_names(sources))
    spellings |= {spelling_key(name): name for name in classes}
    names = spellings.values()
    # In a multi-label task, a rule's label excludes only the classes that the study file invents.
    real_findings = set() if multiclass else set(map(spelling_key, (*VOCABULARY, *in_sources)))
    of_rules = [resolve_finding(x, names, "relabel") for x in filters.rule_labels(sources.values())]
    exclusive = frozenset(name for name in of_rules if spelling_key(name) not in real_findings)

    def respell(rules_out: frozenset[str], labels: Labels, uncertain: frozenset[str]) -> Labels:
        positive, negative, uncertain = (
            frozenset(spellings.get(spelling_key(name), name) for name in names)
            for names in (*labels, uncertain)
        )
        is_labelled = positive or negative
        return complete_labels(
            positive, negative | (rules_out - uncertain) if is_labelled else negative
        )

    tables = []
    for name, source in sources.items():
        setting = f"sources.{name}"
        table = listed.pop(name)
        _exclude_unusable(table)
        rules_out = [resolve_finding(x, names, f"{setting}.rules_out") for x in source.rules_out]
        table["labels"] = map_distinct(
            partial(respell, frozenset(rules_out)), table["labels"], table["uncertain"]
        )
        if source.filter:
            filters.apply_filter(table, source.filter, f"{setting}.filter", names, exclusive)
        if source.relabel:
            filters.apply_relabel(table, source.relabel, f"{setting}.relabel", names)
        table = table.assign(image_id=f"{name}/" + table["name"], source=name)
        priority = READERS[source.kind or name].priority
        tables.append(table.assign(site=_site_of(name, sources), priority=priority))
    images = pd.concat(tables).sort_values(["image_id", "excluded", "patient"], ignore_index=True)
    for column in ("hospital", "scanner", *attribute_columns(images).values()):
        images[column] = _one_spelling(images[column])
    is_large = images["hospital"].map(images["hospital"].value_counts()) >= MIN_IMAGES_OF_A_SITE
    images["site"] = images["hospital"].where(is_large, images["site"])
    occurrence = images.groupby("image_id").cumcount() + 1  # A table may list an image twice.
    images.loc[occurrence > 1, "image_id"] += "#" + occurrence[occurrence > 1].astype(str)
    return ListedImages(images, accounts)


def used_images(images: pd.DataFrame) -> pd.DataFrame:
    return images[images["excluded"].isna()].reset_index(drop=True)


def seen_by_weights(images: pd.DataFrame) -> pd.Series:
    """Whether the starting weights saw each image or its patient. It is false before `prepare`."""
    return images.get("seen_by_weights", pd.Series(False, index=images.index)).eq(True)


def require_files(images: pd.DataFrame, sources: Sources) -> None:
    """Stop if a source has lost more than 1% of the files that the study wants from it."""
    reasons = images["excluded"].fillna("").astype(str)
    is_lost = (reasons == MISSING) | reasons.str.startswith(UNREADABLE)
    for name, source in sources.items():
        in_source = images["source"] == name
        lost = images[in_source & is_lost]
        wanted = len(lost) + (in_source & (reasons == "")).sum()
        all_lost = 0 < wanted == len(lost)
        if all_lost or (not source.partial and len(lost) > MAX_SHARE_OF_FILES_LOST * wanted):
            first = lost.iloc[0]
            where = (
                first.path if first.location == first.path else f"{first.location}: {first.path}"
            )
            remedy = "" if all_lost else ", or set `partial: true` on the source to go on without"
            raise InputError(
                f"{len(lost):,} of the {wanted:,} files of source {name} are missing or "
                f"unreadable. The first is {where} ({first.excluded}). Correct the paths or the "
                f"files{remedy}."
            )


def _site_of(name: str, sources: Sources) -> str:
    """Sources with the same hospital's images or the same path share the first one's name."""
    hospital = READERS[sources[name].kind or name].site
    for other, settings in sorted(sources.items()):
        same_hospital = (settings.kind or other) == hospital
        if same_hospital or (not hospital and settings.path == sources[name].path):
            return other
    return hospital or name


def _exclude_unusable(table: pd.DataFrame) -> None:
    """An unlabelled image's file is still read, since a copy shows that two patients are one."""
    reasons = map_distinct(
        lambda why, view: why or NOT_FRONTAL.get(view), table["excluded"], table["view"]
    )
    paths = table.loc[reasons.isna(), "path"]
    remote_files = list_remote_files(paths)
    has_file = paths.map(lambda path: path in remote_files or os.path.isfile(path))
    table["has_frontal_file"] = has_file.reindex(table.index, fill_value=False).astype(bool)
    reasons[reasons.isna() & table["labels"].map(Labels().__eq__)] = UNLABELLED
    reasons[reasons.isna() & ~table["has_frontal_file"]] = MISSING
    table["excluded"] = reasons


def _one_spelling(values: pd.Series) -> pd.Series:
    """`St Mary` and `st mary` are one value, which takes its most frequent spelling."""
    counts = values.value_counts()
    distinct = set(counts.index)
    highest = counts.groupby(counts.index.map(spelling_key)).transform("max")
    spellings = _choose_spellings(set(counts.index[counts == highest]))
    return map_distinct({value: spellings[spelling_key(value)] for value in distinct}.get, values)


def _choose_spellings(names: set[str]) -> dict[str, str]:
    """One spelling for each name, by its key. Mixed case wins over lower and upper case."""
    best_last = sorted(names, key=lambda name: (name.isupper(), name.islower(), name), reverse=True)
    return {spelling_key(name): name for name in best_last}
