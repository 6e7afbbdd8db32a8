"""Labels in a table that has a column of 1, 0 and -1 for each finding."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import pandas as pd

from cxr_ray.catalog import findings
from cxr_ray.catalog.blanks import BLANKS
from cxr_ray.catalog.columns import TableColumns, map_distinct
from cxr_ray.catalog.findings import NORMAL, NOT_DISEASES, Reading
from cxr_ray.catalog.records import parse_findings
from cxr_ray.catalog.table_files import exact_headings
from cxr_ray.errors import InputError, parse_at
from cxr_ray.study.source_settings import SourceSettings

WORDS = {
    **dict.fromkeys(BLANKS, "unknown"),
    **dict.fromkeys(("", "nan", "null"), "blank"),
    **dict.fromkeys(("true", "yes", "y", "positive", "pos", "present", "x", "✓"), "positive"),
    **dict.fromkeys(("false", "no", "n", "negative", "neg", "absent"), "negative"),
    **dict.fromkeys(("uncertain", "equivocal", "indeterminate", "possible"), "uncertain"),
}
NUMBERS = {1.0: "positive", 0.0: "negative", -1.0: "uncertain"}
# A column of 1 and 0 with a few other cells is a finding with typing errors.
MAX_SHARE_OF_STRAY_CELLS = 0.2
# Headings of yes-or-no columns that describe the patient, the exam or the table itself.
NO_FINDING_HEADING = re.compile(
    r"\b(portable|mobile|bedside|supine|erect|upright|frontal|lateral|ap|pa|icu|ed|emergency|"
    r"(in|out) ?patient|admitted|smok\w+|pregnant|male|female|pa?ediatric|child|adult|consent\w*|"
    r"follow ?up|visit|repeat|prior|reviewed|checked|verified|(in|ex)clude\w*|train\w*|val\w*|test|"
    r"fold|index|id|unnamed)\b"
)
# `Effusion?` and `Effusion (Y/N)` are headings of the finding Effusion.
QUESTION = re.compile(r"\s*\??\s*[(\[]?(y/n|yes/no|1/0|0/1)?[)\]]?\s*\??$", re.IGNORECASE)
MAX_CELLS_TO_NAME = 8


def is_finding_heading(heading: str) -> bool:
    return findings.is_known(QUESTION.sub("", heading))


def cell_value(cell: str) -> str | None:
    """One of the meanings in `WORDS`, or None for any other cell."""
    try:
        return WORDS.get(cell.lower()) or NUMBERS.get(
            float(cell.replace(",", ".").replace("−", "-"))
        )
    except ValueError:
        return None


def choose_finding_columns(columns: TableColumns, wanted: Collection[str] = ()) -> dict[str, int]:
    """Each finding's column, among those that have no other use.

    Unless some are `wanted` by name, a column counts if its heading is a known finding, or if it
    holds 1, 0 and -1 and its heading does not suggest something else.
    """
    table = columns.table
    location = table.header_location
    wanted_columns = table.find_columns(exact_headings(*wanted))
    if absent := set(wanted) - wanted_columns.keys():
        raise InputError(f"{location}: finding_columns names {min(absent)!r}, which is no column")
    taken = columns.uses()
    chosen: dict[str, int] = {}
    for index, heading in enumerate(table.header):
        heading = QUESTION.sub("", heading) if is_finding_heading(heading) else heading
        if wanted:
            is_normal_column = findings.canonical_name(heading) == NORMAL
            is_finding = index in wanted_columns.values() or is_normal_column
        else:
            is_finding = index not in taken and _may_be_a_finding(heading, table.cells[index])
        if is_finding:
            names = parse_at(location, parse_findings, heading)
            if len(names) != 1 or names & chosen.keys():
                raise InputError(f"{location}: the heading {heading!r} must name one finding, once")
            chosen[min(names)] = index
    findings.require_few_findings(chosen, location)
    return chosen


def read_column_labels(
    columns: TableColumns, chosen: Mapping[str, int], source: SourceSettings, is_published: bool
) -> pd.Series:
    """A `Reading` for each row.

    A row is normal if the column `No Finding` says so. In a user's table that has no such column,
    it is normal if every column that may be a finding says 0, whether it is `chosen` or not.
    """
    table = columns.table
    columns.findings = dict(chosen)
    meanings = _meanings(source)
    values = {name: _read_cells(columns, name, index) for name, index in chosen.items()}

    may_be_normal = pd.Series(NORMAL not in chosen and not is_published, table.cells.index)
    for index in set(range(len(table.header))) - columns.uses().keys():
        if may_be_normal.any() and _may_be_a_finding(table.header[index], table.cells[index]):
            cells = map_distinct(cell_value, table.cells[index]).replace(meanings)
            may_be_normal &= cells == "negative"

    def read_row(may_be_normal: bool, *cells: str) -> Reading:
        written = dict(zip(chosen, cells, strict=True))
        meant = {name: meanings.get(value, value) for name, value in written.items()}
        positive = {name for name in meant if meant[name] == "positive"}
        negative = {name for name in meant if meant[name] == "negative"}
        diseases = {name for name in chosen if findings.spelling_key(name) not in NOT_DISEASES}
        if NORMAL in positive and diseases & positive:
            if is_published or "positive" not in map(written.get, diseases):
                positive.remove(NORMAL)
        elif NORMAL in positive:
            negative |= {name for name in diseases if written[name] == "blank"}
        elif may_be_normal and diseases and diseases <= negative:
            positive.add(NORMAL)
        explicit = {name for name in chosen if written[name] != "blank"} - positive - negative
        labels = findings.complete_labels(frozenset(positive), frozenset(negative))
        return Reading(labels, frozenset(explicit))

    readings = map_distinct(read_row, may_be_normal, *values.values())
    for row, (labels, _) in readings.drop_duplicates().items():
        if NORMAL in labels.positive and (diseases := findings.diseases_among(labels.positive)):
            raise InputError(
                f"{table.location(row)}: the image is normal but has {min(diseases)!r}; if that is "
                "no finding, list those that are in the source's finding_columns"
            )
    return readings


def read_finding_rows(
    columns: TableColumns, label_sets: pd.Series, index: int, source: SourceSettings
) -> pd.Series:
    """A `Reading` for each row that names a finding in one column, and has 1 or 0 in another."""
    meanings = _meanings(source)

    def read_row(names: frozenset[str], written: str) -> Reading:
        value = meanings.get(written, written)
        if value == "unknown":
            return Reading(findings.Labels(), names)
        return Reading(
            findings.complete_labels(names if value == "positive" else frozenset(), names)
        )

    return map_distinct(
        read_row, label_sets, _read_cells(columns, columns.table.header[index], index)
    )


def _meanings(source: SourceSettings) -> dict[str, str]:
    return {"blank": source.blank or "unknown", "uncertain": source.uncertain or "unknown"}


def _read_cells(columns: TableColumns, name: str, index: int) -> pd.Series:
    cells = columns.table.cells[index]
    values = map_distinct(cell_value, cells)
    if len(stray := cells[values.isna()]):
        advice = "" if findings.is_known(name) else ". If it is no finding, set finding_columns"
        others = [f"{x!r} in row {row}" for row, x in stray.drop_duplicates()[1:].items()]
        if others:
            advice += f". The same goes for {', '.join(others[:MAX_CELLS_TO_NAME])}"
        raise InputError(
            f"{columns.table.location(stray.index[0])}: {name} is {stray.iloc[0]!r}; write 1 or "
            f"yes, 0 or no, or -1 or blank if unknown{advice}"
        )
    return values


def _may_be_a_finding(heading: str, cells: pd.Series) -> bool:
    if is_finding_heading(heading):
        return True
    if not heading or NO_FINDING_HEADING.search(re.sub(r"[\W_]+", " ", heading.lower())):
        return False
    counts: Counter[str | None] = Counter()
    for cell, count in cells.value_counts().items():
        if cell.lower() not in BLANKS:
            counts[cell_value(cell)] += count
    is_always_true = counts["positive"] == len(cells) > 1
    return counts[None] < MAX_SHARE_OF_STRAY_CELLS * counts.total() and not is_always_true
