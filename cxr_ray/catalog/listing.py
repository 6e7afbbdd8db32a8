"""All of a study's sources as one table, with a row for every listed image."""

import os
from collections.abc import Mapping
from functools import cache

import pandas as pd

from cxr_ray.catalog.entry import MISSING, Entry, reason_to_exclude
from cxr_ray.catalog.findings import Findings, canonical, findings, spelling_key
from cxr_ray.catalog.readers import READERS
from cxr_ray.errors import InputError
from cxr_ray.study.settings import Source

UNREADABLE = "unreadable"
TOLERATED_LOSS = 0.01


def list_images(sources: Mapping[str, Source]) -> pd.DataFrame:
    """`Entry`'s fields, `source` and `image_id`, sorted so that the order of rows never matters."""
    entries = {name: _read(name, source) for name, source in sources.items()}
    spellings = _spellings(entries)

    @cache
    def settled(known: Findings, rules_out: tuple[str, ...]) -> Findings:
        present, absent, more = (
            frozenset(spellings.get(spelling_key(name), name) for name in names)
            for names in (*known, map(canonical, rules_out))
        )
        return findings(present, absent | more) if present else known

    tables = []
    for name, source in sources.items():
        table = pd.DataFrame(entries[name], columns=Entry._fields, dtype=object)
        table["findings"] = [settled(known, source.rules_out) for known in table["findings"]]
        reasons = [
            reason_to_exclude(entry) or (None if os.path.isfile(entry.path) else MISSING)
            for entry in entries[name]
        ]
        table["excluded"] = pd.Series(reasons, dtype=object)
        tables.append(table.assign(source=name, image_id=f"{name}/" + table["name"]))
    images = pd.concat(tables).sort_values(["image_id", "excluded", "patient"], ignore_index=True)
    listing = images.groupby("image_id").cumcount()
    images.loc[listing > 0, "image_id"] += "#" + (listing[listing > 0] + 1).astype(str)
    return images


def require_files(images: pd.DataFrame, sources: Mapping[str, Source]) -> None:
    """Stop if a source has lost more than 1% of the files that the study wants from it."""
    reasons = images["excluded"].fillna("").astype(str)
    lost = (reasons == MISSING) | reasons.str.startswith(UNREADABLE)
    for name, source in sources.items():
        here = images["source"] == name
        lost_here, wanted = images[here & lost], (here & (lost | (reasons == ""))).sum()
        all_lost = 0 < wanted == len(lost_here)
        if all_lost or (not source.partial and len(lost_here) > TOLERATED_LOSS * wanted):
            first = lost_here.iloc[0]
            where = first.path if first.origin == first.path else f"{first.origin}: {first.path}"
            remedy = "" if all_lost else ", or set `partial: true` on the source to go on without"
            raise InputError(
                f"{len(lost_here):,} of the {wanted:,} files of source {name} are missing or "
                f"unreadable. The first is {where} ({first.excluded}). Mend the paths or the "
                f"files{remedy}."
            )


def _read(name: str, source: Source) -> list[Entry]:
    kind = source.kind or name
    if kind not in READERS:
        raise InputError(
            f"sources.{name}: no reader is called {kind!r}; set `kind` to one of "
            + ", ".join(READERS)
        )
    if source.patient_pattern and kind != "folders":
        raise InputError(f"sources.{name}: `patient_pattern` is only for kind: folders")
    if not os.path.exists(source.path):
        raise InputError(f"sources.{name}.path: {source.path} does not exist")
    entries = READERS[kind](source)
    if not entries:
        raise InputError(f"{source.path}: source {name} lists no images")
    return entries


def _spellings(entries: Mapping[str, list[Entry]]) -> dict[str, str]:
    """One spelling for each of the user's own findings, whatever the order of rows."""
    distinct = {entry.findings for listed in entries.values() for entry in listed}
    names = {name for known in distinct for name in known.present}
    ranked = sorted(names, key=lambda name: (name.isupper(), name.islower(), name), reverse=True)
    return {spelling_key(name): name for name in ranked}
