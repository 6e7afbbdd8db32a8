"""The one place that reads a table from CSV, Excel or Parquet, as people really save them."""

import csv
import gzip
import io
import math
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import charset_normalizer
import pandas as pd

from cxr_ray.catalog.findings import spelling_key
from cxr_ray.errors import InputError, os_error_text
from cxr_ray.storage.paths import AnyPath

DELIMITERS = ",;\t"
BINARY_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".parquet")
TABLE_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", *BINARY_SUFFIXES)
# Excel's "CSV UTF-8", "Unicode text" and "CSV". The first that fits wins. The last always fits.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
MAX_HEADER_ROW = 30
TOTAL = r"(?i)(?:(?:grand )?totals?|sum|count):?"
Headings = Mapping[str, Sequence[str]]  # for our name of a column, the headings that it may have
RowReader = Callable[[], Iterator[list[str]]]

csv.field_size_limit(2**24)  # A cell may hold a whole mask, as SIIM's do.


class HeaderCandidate(NamedTuple):
    read_rows: RowReader
    number: int
    cells: list[str]


@dataclass(frozen=True)
class TextTable:
    path: AnyPath
    header_row: int
    header: list[str]
    # Its index has the rows' numbers in the file, and its columns count from 0.
    cells: pd.DataFrame

    @classmethod
    def from_rows(
        cls, path: AnyPath, header_row: int, header: list[str], rows: Mapping[int, Sequence[str]]
    ) -> "TextTable":
        cells = pd.DataFrame(list(rows.values()), list(rows), range(len(header)), dtype=object)
        return cls(path, header_row, header, cells)

    @property
    def header_location(self) -> str:
        return self.location(self.header_row)

    def location(self, row: object) -> str:
        """The file and a row's number, for messages."""
        return f"{self.path}, row {row}"

    def locations(self) -> list[str]:
        start = self.location("")
        return [f"{start}{row}" for row in self.cells.index.tolist()]

    def columns_named(self, headings: Iterable[str]) -> list[int]:
        """The columns that have one of these headings, in the order of the headings."""
        keys = list(map(heading_key, self.header))
        wanted_keys = dict.fromkeys(filter(None, map(heading_key, headings)))
        return [n for wanted in wanted_keys for n, key in enumerate(keys) if key == wanted]

    def column(self, heading: str) -> pd.Series:
        """The cells under a heading that the table is known to have."""
        return self.cells[self.columns_named([heading])[0]]

    def with_column(self, heading: str, values: pd.Series | str) -> "TextTable":
        """The same table with one more column, for what a reader works out from the others."""
        cells = self.cells.copy(deep=False)
        cells[len(self.header)] = pd.Series(values, cells.index, dtype=object).fillna("")
        return replace(self, header=[*self.header, heading], cells=cells)

    def find_columns(self, headings: Headings) -> dict[str, int]:
        """The index of each column that is there. Its first heading wins over its other ones."""
        columns = {}
        for name, (preferred, *others) in headings.items():
            found = self.columns_named([preferred]) or sorted(self.columns_named(others))
            if len(found) > 1:
                both = " and ".join(repr(self.header[n]) for n in found)
                raise InputError(
                    f"{self.header_location}: {both} could each be `{name}`; rename one, or for "
                    f"your own table choose one with `columns: {{{name}: HEADING}}`"
                )
            if found:
                columns[name] = found[0]
        return columns


def heading_key(heading: str) -> str:
    """It is equal for headings that differ only in case, spaces or punctuation."""
    return re.sub(r"\W", "", spelling_key(heading))


def exact_headings(*names: str) -> Headings:
    return {name: [name] for name in names}


def read_records(
    path: AnyPath, required: Headings, optional: Headings | None = None
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's location, and its cells by column name. An absent column is blank."""
    table = read_table(path, required)
    headings = {**required, **(optional or {})}
    columns = table.find_columns(headings)
    blanks = dict.fromkeys(headings, "")
    for location, cells in zip(table.locations(), table.cells.to_numpy(), strict=True):
        yield location, blanks | {name: cells[index] for name, index in columns.items()}


def read_table(path: AnyPath, required: Headings) -> TextTable:
    read_rows, header_number, header = _find_header(path, _open_sheets(path), required)
    width, repeated_header = len(header), tuple(header)
    rows = {}
    number = header_number
    try:
        for number, raw in enumerate(islice(read_rows(), header_number, None), header_number + 1):
            cells = tuple(map(str.strip, raw))
            if len(cells) != width:
                if any(cells[width:]):
                    raise InputError(
                        f"{path}, row {number}: {len(cells)} cells under {width} headings; put "
                        "quotes around a value that holds the separator"
                    )
                cells = (cells + ("",) * width)[:width]
            if any(cells) and cells != repeated_header:
                rows[number] = cells
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: a quote is not closed ({error})") from None
    return TextTable.from_rows(path, header_number, header, rows)


def without_totals(table: TextTable, keys: pd.Series) -> tuple[TextTable, list[str]]:
    """Drop the rows that say `Total` and have no other key. A note names the first."""
    candidates = table.cells[(keys == "") | keys.str.fullmatch(TOTAL)]
    rows = [row for row, *cells in candidates.itertuples() if any(map(_is_total, cells))]
    notes = [f"{table.location(row)} is a total, and no image." for row in rows[:1]]
    return replace(table, cells=table.cells.drop(rows)) if rows else table, notes


def _is_total(cell: str) -> bool:
    return bool(re.fullmatch(TOTAL, cell))


def read_text(path: AnyPath) -> str:
    data = _read_bytes(path)
    # The library's own ranking would take some valid UTF-8 for Windows-1252.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    text = str(min(matches, key=lambda match: ENCODINGS.index(match.encoding)))
    return unicodedata.normalize("NFC", text)


def _read_bytes(path: AnyPath) -> bytes:
    try:
        data = path.read_bytes()
        return gzip.decompress(data) if path.suffix.lower() == ".gz" else data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole .gz file ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read the table: {os_error_text(error)}") from None


def _open_sheets(path: AnyPath) -> list[list[RowReader]]:
    """For each sheet of the file, the ways to read it. Text has one way for each delimiter."""
    if path.suffix.lower() in BINARY_SUFFIXES:
        return [[partial(iter, rows)] for rows in _read_binary_sheets(path, _read_bytes(path))]
    lines = io.StringIO(read_text(path), newline=None).readlines()
    read_rows = partial(csv.reader, lines, skipinitialspace=True, strict=True)
    return [[partial(read_rows, delimiter=delimiter) for delimiter in DELIMITERS]]


def _read_binary_sheets(path: AnyPath, data: bytes) -> list[list[list[str]]]:
    import pyarrow.parquet as pq
    from python_calamine import CalamineWorkbook

    try:
        if path.suffix.lower() == ".parquet":
            table = pq.ParquetFile(io.BytesIO(data)).read()
            sheets = [[table.column_names, *(row.values() for row in table.to_pylist())]]
        else:
            book = CalamineWorkbook.from_filelike(io.BytesIO(data))
            sheets = [_read_excel_sheet(book, name) for name in book.sheet_names]
    except Exception as error:
        raise InputError(f"{path}: not a whole {path.suffix} file ({error})") from None
    return [[list(map(_cell_text, row)) for row in rows] for rows in sheets]


def _read_excel_sheet(book: Any, name: str) -> list[list[Any]]:
    """A cell that is merged downward, such as a patient's over several images, fills each row."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _cell_text(cell: object) -> str:
    if isinstance(cell, list):
        return "|".join(map(_cell_text, cell))
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def _find_header(
    path: AnyPath, sheets: list[list[RowReader]], required: Headings
) -> HeaderCandidate:
    """The header is the row near the top that has the required columns, and the most cells."""

    def missing_columns(cells: list[str]) -> list[str]:
        keys = set(map(heading_key, cells))
        return [names[0] for names in required.values() if keys.isdisjoint(map(heading_key, names))]

    def rank(row: HeaderCandidate) -> tuple[int, int]:
        return len(missing_columns(row.cells)), -sum(map(bool, row.cells))

    best_of_each_sheet = []
    for readers in sheets:
        if candidates := [row for read_rows in readers for row in _top_rows(read_rows)]:
            best_of_each_sheet.append(min(candidates, key=rank))
    headers = [row for row in best_of_each_sheet if not missing_columns(row.cells)]
    if len(headers) > 1:
        raise InputError(
            f"{path}: several sheets list images. Copy their rows into one sheet and delete the "
            "others, or save each as a file and make it a source of its own."
        )
    if headers:
        return headers[0]
    cells = best_of_each_sheet[0].cells if best_of_each_sheet else []
    names = " and ".join(f"`{name}`" for name in missing_columns(cells))
    found = f"its header is {','.join(cells)[:200]!r}" if cells else "it is empty"
    raise InputError(f"{path}: the table needs a column {names}; {found}")


def _top_rows(read_rows: RowReader) -> Iterator[HeaderCandidate]:
    with suppress(csv.Error):  # With the wrong delimiter, quotes stand in the middle of a cell.
        for number, cells in enumerate(islice(read_rows(), MAX_HEADER_ROW), start=1):
            if any(cells):
                yield HeaderCandidate(read_rows, number, [cell.strip() for cell in cells])
