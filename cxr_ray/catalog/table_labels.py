"""A table's labels: finding the columns that hold them, and merging several rows for one image."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache

import numpy as np
import pandas as pd

from cxr_ray.catalog import findings
from cxr_ray.catalog.column_labels import (
    cell_value,
    choose_finding_columns,
    is_finding_heading,
    read_column_labels,
    read_finding_rows,
)
from cxr_ray.catalog.columns import TableColumns, map_distinct
from cxr_ray.catalog.findings import NORMAL, Labels, Reading
from cxr_ray.catalog.listed_labels import is_sentence, read_listed_labels
from cxr_ray.catalog.records import parse_findings
from cxr_ray.catalog.table_files import heading_key
from cxr_ray.errors import InputError, parse_at
from cxr_ray.study.source_settings import SourceSettings

# These count only if the table has neither a column `labels` nor one for a known finding.
OTHER_LABEL_HEADINGS = ["class name", "diagnosis", "diagnoses", "pathology", "class"]
OTHER_LABEL_HEADINGS += [
    "finding 1",
    "label 1",
    "diagnosis 1",
    "primary finding",
    "primary diagnosis",
]
FURTHER_LABEL_HEADING = re.compile(
    r"(second(ary)?|third|other|additional)(finding|label|diagnos[ie]s)s?|(finding|label|diagnosis)[2-9]"
)
# With such a column, each row says whether its image has one finding.
VALUE_HEADINGS = ["present", "is present", "presence", "positive"]


def choose_label_column(columns: TableColumns, source: SourceSettings) -> None:
    """Settle the field `labels`. It is absent if the table has a column for each finding."""
    has_known_finding = any(map(is_finding_heading, columns.table.header))
    others = columns.table.columns_named(OTHER_LABEL_HEADINGS)
    if any(FURTHER_LABEL_HEADING.fullmatch(heading_key(x)) for x in columns.table.header):
        # If `label 1` and `label 2` hold 1 and 0, each is a finding, and no list of findings.
        cells = columns.table.cells
        others = [index for index in others if not all(map(cell_value, cells[index].unique()))]
    if "labels" not in columns.fields and others and not has_known_finding:
        columns.fields["labels"] = others[0]
    if source.finding_columns or (has_known_finding and _first_sentence(columns)):
        columns.fields.pop("labels", None)


def read_labels(columns: TableColumns, source: SourceSettings) -> pd.Series:
    """A `Reading` for each row of a user's table."""
    table = columns.table
    location = table.header_location
    known_headings = [heading for heading in table.header if is_finding_heading(heading)]
    choose_label_column(columns, source)
    if "labels" in columns.fields:
        heading = table.header[columns.fields["labels"]]
        if sentence := _first_sentence(columns):
            row = (columns.cells("labels") == sentence).idxmax()
            raise InputError(
                f"{table.location(row)}: the column {heading!r} holds sentences of a report, such "
                f"as {sentence[:60]!r}. cxr-ray needs labels, such as Effusion|Mass. If "
                "another column has them, set `columns: {labels: HEADING}` or `finding_columns`."
            )
        if known_headings and "labels" not in source.columns:
            raise InputError(
                f"{location}: both {heading!r} and {known_headings[0]!r} give labels. Choose with "
                f"`columns: {{labels: {heading!r}}}` or with `finding_columns`."
            )
        return _read_label_columns(columns, source)

    chosen = choose_finding_columns(columns, source.finding_columns)
    if not chosen:
        raise InputError(
            f"{location}: the table needs a column `labels`, or a column of 1 and 0 per finding; "
            f"its header is {','.join(table.header)[:200]!r}"
        )
    if not source.finding_columns and (guessed := [x for x in chosen if not findings.is_known(x)]):
        columns.notes.append(
            f"These columns count as findings because they hold 1 and 0: {', '.join(guessed)}. If "
            "one is no finding, list the true ones in the source's `finding_columns`."
        )
    return read_column_labels(columns, chosen, source, is_published=False)


def merge_rows(columns: TableColumns, readings: pd.Series, keys: pd.Series) -> pd.Series:
    """Give the rows that have the same key, such as the same image, one `Reading`.

    The rows of one reader add up, as a row for each box or finding does. Several readers vote.
    """
    is_repeated = keys.duplicated(keep=False).to_numpy()
    rows = np.flatnonzero(is_repeated)
    merged = readings.to_numpy(copy=True)
    readers = columns.cells("reader").to_numpy()
    add_up, vote = cache(_add_up), cache(_vote)
    for key, positions in keys[is_repeated].groupby(keys[is_repeated]).indices.items():
        by_reader: dict[str, list[Reading]] = {}
        for row in rows[positions]:
            by_reader.setdefault(readers[row], []).append(merged[row])
        if "box" not in columns.fields and any(_contradict(columns, x) for x in by_reader.values()):
            first, *_, last = readings.index[rows[positions]]
            what = key if "path" in columns.fields else "this exam or patient"
            raise InputError(
                f"{columns.table.location(last)}: {what} is also in row {first}, with other "
                "labels. Keep one row. If the rows are of different exams, set "
                "`columns: {exam: HEADING}`, and for several readers `columns: {reader: HEADING}`."
            )
        result = vote(*(add_up(*own) for own in by_reader.values()))
        for row in rows[positions]:
            merged[row] = result
    return pd.Series(merged, readings.index, dtype=object)


def _first_sentence(columns: TableColumns) -> str | None:
    return next(filter(is_sentence, columns.cells("labels").unique()), None)


def _read_label_columns(columns: TableColumns, source: SourceSettings) -> pd.Series:
    """Columns such as `Secondary finding` add to the column of labels."""
    table = columns.table
    indices = [columns.fields["labels"]]
    for index, heading in enumerate(table.header):
        if index not in columns.uses() and FURTHER_LABEL_HEADING.fullmatch(heading_key(heading)):
            columns.fields[f"labels, part {len(indices) + 1}"] = index
            indices.append(index)
    parsed = {
        text: parse_at(table.location(row), parse_findings, text)
        for index in indices
        for row, text in table.cells[index].drop_duplicates().items()
    }

    def join(*texts: str) -> frozenset[str]:
        if source.blank == "negative" and not any(texts):
            return frozenset({NORMAL})
        names = frozenset().union(*map(parsed.__getitem__, texts))
        return names - {NORMAL} if findings.diseases_among(names) else names

    label_sets = map_distinct(join, *(table.cells[index] for index in indices))
    if value_columns := table.columns_named(VALUE_HEADINGS):
        columns.fields["whether the finding is there"] = value_columns[0]
        return read_finding_rows(columns, label_sets, value_columns[0], source)
    readings, notes = read_listed_labels(set(label_sets), source, table.header_location)
    columns.notes += notes
    return map_distinct(readings.__getitem__, label_sets)


def _contradict(columns: TableColumns, readings: Iterable[Reading]) -> bool:
    """A row that lists one finding says nothing against another row's, but a 0 or "normal" does."""
    labels = [reading.labels for reading in readings]
    positive = frozenset().union(*(own.positive for own in labels))
    disputed = positive & frozenset().union(*(own.negative for own in labels))
    return bool(disputed if columns.findings else disputed & {NORMAL})


def _add_up(*readings: Reading) -> Reading:
    positive = frozenset().union(*(reading.labels.positive for reading in readings))
    negative = frozenset().union(*(reading.labels.negative for reading in readings))
    if findings.diseases_among(positive):
        positive -= {NORMAL}
    uncertain = frozenset().union(*(reading.uncertain for reading in readings)) - positive
    return Reading(Labels(positive, negative - positive - uncertain), uncertain)


def _vote(*readings: Reading) -> Reading:
    """The majority of those who judged a finding decides it. A tie leaves it unknown."""
    if len(readings) == 1:
        return readings[0]
    votes: Counter[str] = Counter()
    for labels, uncertain in readings:
        votes.update(labels.positive)
        votes.subtract(labels.negative)
        votes.update(dict.fromkeys(uncertain, 0))
    positive = frozenset(name for name, count in votes.items() if count > 0)
    negative = frozenset(name for name, count in votes.items() if count < 0)
    return Reading(Labels(positive, negative), frozenset(votes) - positive - negative)
