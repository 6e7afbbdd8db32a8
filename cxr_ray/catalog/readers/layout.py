"""A published set's table, described by a declaration and read by the table reader."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from cxr_ray.catalog.column_labels import read_column_labels
from cxr_ray.catalog.columns import HEADINGS, OTHER_HEADINGS, TableColumns, map_distinct
from cxr_ray.catalog.findings import Labels, Reading, canonical_name, complete_labels
from cxr_ray.catalog.readers.table import image_folder, list_rows
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.catalog.table_files import TextTable, exact_headings, read_table
from cxr_ray.errors import parse_at
from cxr_ray.storage.paths import AnyPath
from cxr_ray.study.source_settings import SourceSettings


@dataclass(frozen=True, kw_only=True)
class Layout:
    required: Sequence[str]  # the headings without which it is not this table
    columns: Mapping[str, str]  # the heading of each field. No other field is looked for.
    # The labels are in a column for each finding, given by its heading with the finding's name,
    finding_columns: Mapping[str, str] = field(default_factory=dict)
    blank: Literal["negative", "unknown"] = "unknown"
    # or else in the column `labels`, whose cells this function reads.
    parse_labels: Callable[[str], Labels] | None = None
    rules_out: frozenset[str] = frozenset()  # findings that no labelled image has, such as COVID-19

    def read(self, path: AnyPath) -> TextTable:
        return read_table(path, exact_headings(*self.required))

    def open(self, table: TextTable, source: SourceSettings) -> TableColumns:
        """The views that the table gives are always read."""
        unused = dict.fromkeys([*HEADINGS, *OTHER_HEADINGS], "")
        return TableColumns(table, unused | dict(self.columns), source.attributes)

    def readings(self, columns: TableColumns, source: SourceSettings) -> pd.Series:
        table = columns.table
        if self.parse_labels:
            cells = columns.cells("labels")
            by_text = {
                text: Reading(parse_at(table.location(row), self.parse_labels, text))
                for row, text in cells.drop_duplicates().items()
            }
            readings = map_distinct(by_text.__getitem__, cells)
        else:
            found = table.find_columns(exact_headings(*self.finding_columns))
            chosen = {self.finding_columns[heading]: index for heading, index in found.items()}
            source = source.model_copy(update={"blank": source.blank or self.blank})
            readings = read_column_labels(columns, chosen, source, is_published=True)
        return map_distinct(self._rule_out, readings)

    def list_images(
        self,
        table: TextTable,
        source: SourceSettings,
        role: str | None = None,
        root: AnyPath | None = None,
    ) -> pd.DataFrame:
        """`role` is that of all the table's images, and `root` the folder below which they lie."""
        columns = self.open(table, source)
        root = root if root and not source.images else image_folder(source, table.path)
        images = list_rows(columns, self.readings(columns, source), root)
        return images.assign(given_role=role) if role else images

    def _rule_out(self, reading: Reading) -> Reading:
        positive, negative = reading.labels
        if not (positive or negative) or self.rules_out <= negative:
            return reading
        return reading._replace(labels=complete_labels(positive, negative | self.rules_out))


def by_own_names(*headings: str) -> dict[str, str]:
    """`finding_columns` whose headings are their findings' names, or known synonyms of those."""
    return {heading: canonical_name(heading) for heading in headings}


def join_parts(parts: Iterable[pd.DataFrame]) -> SourceListing:
    return SourceListing(pd.concat(parts, ignore_index=True).astype(object))
