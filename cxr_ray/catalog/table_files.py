"""The one place that reads a table from CSV, Excel or Parquet, as people really save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from cxr_ray.catalog.findings import spelling_key
from cxr_ray.errors import InputError, os_error_text
from cxr_ray.storage.paths import AnyPath

DELIMITERS = ",;\t"
BINARY_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".parquet")
MAX_HEADER_ROW = 30
Headings = Mapping[str, Sequence[str]]  # for our name of a column, the headings that it may have
RowReader = Callable[[], Iterator[list[str]]]


class Row(NamedTuple):
    location: str  # the file and the row's number, for messages
    cells: list[str]


class HeaderCandidate(NamedTuple):
    read_rows: RowReader
    number: int
    cells: list[str]


@dataclass(frozen=True)
class TextTable:
    header_location: str
    header: list[str]
    rows: list[Row]

    def find_columns(self, headings: Headings) -> dict[str, int]:
        """The index of each column that is there. Its first heading wins over its other ones."""
        keys = [_heading_key(cell) for cell in self.header]
        columns = {}
        for name, (preferred, *others) in headings.items():
            found = [n for n, key in enumerate(keys) if key == _heading_key(preferred)]
            found = found or [n for n, key in enumerate(keys) if key in map(_heading_key, others)]
            if len(found) > 1:
                both = " and ".join(repr(self.header[n]) for n in found)
                raise InputError(
                    f"{self.header_location}: {both} could each be `{name}`; rename one, or for "
                    f"your own table choose one with `columns: {{{name}: HEADING}}`"
                )
            if found:
                columns[name] = found[0]
        return columns

    def records(self, headings: Headings) -> Iterator[tuple[str, dict[str, str]]]:
        """Each row's location, and its cells by column name. An absent column is blank."""
        columns = self.find_columns(headings)
        blanks = dict.fromkeys(headings, "")
        for location, cells in self.rows:
            yield location, blanks | {name: cells[index] for name, index in columns.items()}


def exact_headings(*names: str) -> Headings:
    return {name: [name] for name in names}


def read_records(
    path: AnyPath, required: Headings, optional: Headings | None = None, *, errors: str = "strict"
) -> Iterator[tuple[str, dict[str, str]]]:
    return read_table(path, required, errors=errors).records({**required, **(optional or {})})


def read_table(path: AnyPath, required: Headings, *, errors: str = "strict") -> TextTable:
    """`errors="replace"` suits a published table whose free text is in some other encoding."""
    read_rows, header_number, header = _find_header(path, _open_sheets(path, errors), required)
    rows = []
    number = header_number
    try:
        for number, raw in enumerate(islice(read_rows(), header_number, None), header_number + 1):
            cells = [cell.strip() for cell in raw]
            location = f"{path}, row {number}"
            if any(cells[len(header) :]):
                raise InputError(
                    f"{location}: {len(cells)} cells under {len(header)} headings; put quotes "
                    "around a value that holds the separator"
                )
            if any(cells) and cells != header:
                rows.append(Row(location, cells + [""] * (len(header) - len(cells))))
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: a quote is not closed ({error})") from None
    return TextTable(f"{path}, row {header_number}", header, rows)


def _open_sheets(path: AnyPath, errors: str) -> list[list[RowReader]]:
    """For each sheet of the file, the ways to read it. Text has one way for each delimiter."""
    try:
        data = path.read_bytes()
        if path.suffix.lower() in BINARY_SUFFIXES:
            return [[partial(iter, rows)] for rows in _read_binary_sheets(path, data)]
        text = data.decode("utf-8-sig", errors)
    except OSError as error:
        raise InputError(f"{path}: cannot read the table: {os_error_text(error)}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f'{path}, row {line}: not UTF-8 text; save it as "CSV UTF-8"') from None

    def read_rows(delimiter: str) -> Iterator[list[str]]:
        lines = io.StringIO(text, newline=None)
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)

    return [[partial(read_rows, delimiter) for delimiter in DELIMITERS]]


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
        keys = set(map(_heading_key, cells))
        return [
            names[0] for names in required.values() if keys.isdisjoint(map(_heading_key, names))
        ]

    def rank(row: HeaderCandidate) -> tuple[int, int]:
        return len(missing_columns(row.cells)), -sum(map(bool, row.cells))

    best_of_each_sheet = []
    for readers in sheets:
        if candidates := [row for read_rows in readers for row in _top_rows(read_rows)]:
            best_of_each_sheet.append(min(candidates, key=rank))
    headers = [row for row in best_of_each_sheet if not missing_columns(row.cells)]
    if len(headers) > 1:
        raise InputError(f"{path}: several sheets list images; keep one, or save each as a file")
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


def _heading_key(heading: str) -> str:
    return re.sub(r"\W", "", spelling_key(heading))
