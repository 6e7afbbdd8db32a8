"""All of a study's sources as one table, with a row for every listed image."""

import os
from collections.abc import Container, Iterable, Mapping
from functools import cache

import pandas as pd

from cxr_ray.catalog.entry import MISSING, UNLABELLED, Entry, reason_not_frontal
from cxr_ray.catalog.filters import apply_filter, apply_relabel, classes_of_rules, new_names
from cxr_ray.catalog.findings import VOCABULARY, Findings, findings, spelled, spelling_key
from cxr_ray.catalog.readers import READERS
from cxr_ray.errors import InputError
from cxr_ray.study.places import place, remote_files
from cxr_ray.study.settings import Source

UNREADABLE = "unreadable"
TOLERATED_LOSS = 0.01


def list_images(
    sources: Mapping[str, Source], classes: Iterable[str] = (), multiclass: bool = False
) -> pd.DataFrame:
    """`Entry`'s fields and those below, sorted so that the order of rows never matters.

    `frontal_file` marks the rows with a radiograph to open, used or not: an unlabelled copy still
    shows that two patients are one. Findings take the spelling of any `classes`.
    """
    entries = {name: _read(name, source) for name, source in sources.items()}
    found = {name for known in _distinct(entries) for name in known.present}
    spellings = _spellings(found | new_names(sources)) | {spelling_key(c): c for c in classes}
    # Among findings, a rule speaks only for those that the study file makes up.
    real = set() if multiclass else {spelling_key(name) for name in (*VOCABULARY, *found)}
    of_rules = (
        spelled(name, spellings.values(), "relabel") for name in classes_of_rules(sources.values())
    )
    exclusive = frozenset(name for name in of_rules if spelling_key(name) not in real)

    @cache
    def settled(known: Findings, rules_out: frozenset[str]) -> Findings:
        present, absent = (
            frozenset(spellings.get(spelling_key(name), name) for name in names) for names in known
        )
        return findings(present, absent | rules_out if present else absent)

    tables = []
    for name, source in sources.items():
        rules_out = frozenset(
            spelled(finding, spellings.values(), f"sources.{name}.rules_out")
            for finding in source.rules_out
        )
        table = pd.DataFrame(entries[name], columns=Entry._fields, dtype=object)
        table["findings"] = [settled(known, rules_out) for known in table["findings"]]
        remote = remote_files(table["path"])
        reasons, table["frontal_file"] = zip(
            *(_reason_to_exclude(entry, remote) for entry in entries[name]), strict=True
        )
        table["excluded"] = pd.Series(reasons, dtype=object)
        table = apply_filter(table, name, source, spellings.values(), exclusive)
        table = apply_relabel(table, name, source, spellings.values())
        standing = READERS[source.kind or name].standing
        table = table.assign(source=name, site=_site(name, sources), standing=standing)
        tables.append(table.assign(image_id=f"{name}/" + table["name"]))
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
    for option in {option for reader in READERS.values() for option in reader.options}:
        if getattr(source, option) and option not in READERS[kind].options:
            raise InputError(f"sources.{name}: kind {kind} takes no `{option}`")
    try:
        if not place(source.path).exists():
            raise InputError(f"sources.{name}.path: {source.path} does not exist")
    except OSError as error:
        raise InputError(f"sources.{name}.path: cannot reach {source.path}: {error}") from None
    entries = READERS[kind].read(source)
    if not entries:
        raise InputError(f"{source.path}: source {name} lists no images")
    return entries


def _site(name: str, sources: Mapping[str, Source]) -> str:
    """The first source that has the same hospital's images, or this very folder under a filter."""
    source = sources[name]
    hospital = READERS[source.kind or name].site
    for other, settings in sorted(sources.items()):
        if (settings.kind or other) == hospital if hospital else settings.path == source.path:
            return other
    return hospital or name


def _reason_to_exclude(entry: Entry, remote: Container[str]) -> tuple[str | None, bool]:
    """And whether there is a frontal radiograph's file."""
    if reason := reason_not_frontal(entry):
        return reason, False
    there = entry.path in remote or os.path.isfile(entry.path)
    if entry.findings == Findings():
        return UNLABELLED, there
    return None if there else MISSING, there


def _distinct(entries: Mapping[str, list[Entry]]) -> set[Findings]:
    return {entry.findings for listed in entries.values() for entry in listed}


def _spellings(names: set[str]) -> dict[str, str]:
    """One spelling for each of the user's own findings, whatever the order of rows."""
    ranked = sorted(names, key=lambda name: (name.isupper(), name.islower(), name), reverse=True)
    return {spelling_key(name): name for name in ranked}
