"""The one place that reads a table, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from cxr_ray.catalog.findings import spelling_key
from cxr_ray.errors import InputError, reason
from cxr_ray.study.places import Place

DELIMITERS = ",;\t"
WORKBOOKS = (".xlsx", ".xlsm", ".xls")
HEADER_WITHIN = 30  # rows
Columns = Mapping[str, Sequence[str]]  # our name for a column, and the headings that it may have
Reading = Callable[[], Iterator[list[str]]]  # one way to see a file as rows


@dataclass(frozen=True)
class Sheet:
    path: Place
    header_row: int
    header: list[str]
    rows: list[tuple[str, list[str]]]  # each row's place, for messages, and its stripped cells

    def places(self, columns: Columns) -> dict[str, int]:
        """Where each column is. Its first heading wins over the others that it may have."""
        keys = [_heading_key(cell) for cell in self.header]
        places = {}
        for name, (usual, *others) in columns.items():
            found = [n for n, key in enumerate(keys) if key == _heading_key(usual)] or [
                n for n, key in enumerate(keys) if key in map(_heading_key, others)
            ]
            if len(found) > 1:
                both = " and ".join(repr(self.header[n]) for n in found)
                raise InputError(
                    f"{self.path}, row {self.header_row}: {both} could each be `{usual}`; "
                    "rename one"
                )
            if found:
                places[name] = found[0]
        return places

    def records(self, columns: Columns) -> Iterator[tuple[str, dict[str, str]]]:
        """An absent column is blank."""
        places, blank = self.places(columns), dict.fromkeys(columns, "")
        for origin, cells in self.rows:
            yield origin, blank | {name: cells[place] for name, place in places.items()}


def read_sheet(
    path: Place, required: Columns, optional: Columns, *, errors: str = "strict"
) -> Iterator[tuple[str, dict[str, str]]]:
    return open_sheet(path, required, errors=errors).records({**required, **optional})


def named(*headings: str) -> Columns:
    return {heading: [heading] for heading in headings}


def open_sheet(path: Place, required: Columns, *, errors: str = "strict") -> Sheet:
    """`errors="replace"` suits a published table whose free text is in some other encoding."""
    reading, first, header = _find_header(path, _readings(path, errors), required)
    rows, number = [], first
    try:
        for number, raw in enumerate(islice(reading(), first, None), start=first + 1):
            cells = [cell.strip() for cell in raw]
            if not any(cells) or cells == header:
                continue
            origin = f"{path}, row {number}"
            if any(cells[len(header) :]):
                raise InputError(
                    f"{origin}: {len(cells)} cells under {len(header)} headings; put quotes "
                    "around a value that holds the separator"
                )
            rows.append((origin, cells + [""] * (len(header) - len(cells))))
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: a quote is not closed ({error})") from None
    return Sheet(path, first, header, rows)


def _readings(path: Place, errors: str) -> list[list[Reading]]:
    """For each of the file's tables, the ways to read it: text may have any delimiter."""
    try:
        data = path.read_bytes()
        if path.suffix.lower() in (*WORKBOOKS, ".parquet"):
            return [[partial(iter, rows)] for rows in _typed_tables(path, data)]
        text = data.decode("utf-8-sig", errors)
    except OSError as error:
        raise InputError(f"{path}: cannot read the table: {reason(error)}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f'{path}, row {line}: not UTF-8 text; save it as "CSV UTF-8"') from None

    def rows(delimiter: str) -> Iterator[list[str]]:
        lines = io.StringIO(text, newline=None)
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)

    return [[partial(rows, delimiter) for delimiter in DELIMITERS]]


def _typed_tables(path: Place, data: bytes) -> list[list[list[str]]]:
    import pyarrow.parquet as pq
    from python_calamine import CalamineWorkbook

    try:
        if path.suffix.lower() == ".parquet":
            table = pq.ParquetFile(io.BytesIO(data)).read()
            tables = [[table.column_names, *(row.values() for row in table.to_pylist())]]
        else:
            book = CalamineWorkbook.from_filelike(io.BytesIO(data))
            sheets = (book.get_sheet_by_name(n, load_merged_cells=True) for n in book.sheet_names)
            tables = [_unmerged(sheet) for sheet in sheets]
    except Exception as error:
        raise InputError(f"{path}: not a whole {path.suffix} file ({error})") from None
    return [[[_text(cell) for cell in row] for row in rows] for rows in tables]


def _unmerged(sheet: Any) -> list[list[Any]]:
    """A cell merged downward, such as a patient's over several images, stands for each row."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _text(cell: object) -> str:
    if isinstance(cell, list):
        return "|".join(map(_text, cell))
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def _find_header(
    path: Place, tables: list[list[Reading]], required: Columns
) -> tuple[Reading, int, list[str]]:
    """The header is the first row that names the required columns."""

    def lacking(cells: list[str]) -> list[str]:
        keys = {_heading_key(cell) for cell in cells}
        return [
            names[0] for names in required.values() if keys.isdisjoint(map(_heading_key, names))
        ]

    best = []
    for readings in tables:
        tops = [(reading, n, cells) for reading in readings for n, cells in _top(reading)]
        if tops:
            best.append(min(tops, key=lambda top: (len(lacking(top[2])), -sum(map(bool, top[2])))))
    fitting = [top for top in best if not lacking(top[2])]
    if len(fitting) > 1:
        raise InputError(f"{path}: several sheets list images; keep one, or save each as a file")
    if fitting:
        return fitting[0]
    header = best[0][2] if best else []
    names = " and ".join(f"`{name}`" for name in lacking(header))
    found = f"its header is {','.join(header)[:200]!r}" if header else "it is empty"
    raise InputError(f"{path}: the table needs a column {names}; {found}")


def _top(reading: Reading) -> Iterator[tuple[int, list[str]]]:
    try:
        for number, cells in enumerate(islice(reading(), HEADER_WITHIN), start=1):
            if any(cells):
                yield number, [cell.strip() for cell in cells]
    except csv.Error:
        return  # under the wrong delimiter, quotes stand in the middle of a cell


def _heading_key(heading: str) -> str:
    return re.sub(r"\W", "", spelling_key(heading))
