"""The one place that reads a delimited table, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from cxr_ray.catalog.findings import spelling_key
from cxr_ray.errors import InputError

DELIMITERS = ",;\t"
HEADER_WITHIN = 30  # lines
Columns = Mapping[str, Sequence[str]]  # our name for a column, and the headings that it may have


def read_sheet(
    path: Path, required: Columns, optional: Columns
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row's place, for messages, and its stripped cells. An absent column is blank."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot read the table: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f'{path}, row {line}: not UTF-8 text; save it as "CSV UTF-8"') from None

    lines = io.StringIO(text)
    delimiter, header, first = _find_header(path, lines, required)
    places = _places(path, first, header, {**required, **optional})
    blank = dict.fromkeys(optional, "")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = first
    try:
        for number, raw in enumerate(reader, start=first + 1):
            cells = [cell.strip() for cell in raw]
            if not any(cells) or cells == header:
                continue
            origin = f"{path}, row {number}"
            if any(cells[len(header) :]):
                raise InputError(
                    f"{origin}: {len(cells)} cells under {len(header)} headings; put quotes "
                    f"around a value that holds {delimiter!r}"
                )
            cells += [""] * (len(header) - len(cells))
            yield origin, blank | {name: cells[place] for name, place in places.items()}
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: a quote is not closed ({error})") from None


def _find_header(path: Path, lines: io.StringIO, required: Columns) -> tuple[str, list[str], int]:
    """The header is the first line that names the required columns, under any delimiter."""
    lacking, likeliest = list(required), ""
    for number, line in enumerate(islice(lines, HEADER_WITHIN), start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:50_000]], delimiter=delimiter, skipinitialspace=True))
            keys = {_heading_key(cell) for cell in cells}
            absent = [
                n for n, names in required.items() if keys.isdisjoint(map(_heading_key, names))
            ]
            if not absent:
                return delimiter, [cell.strip() for cell in cells], number
            if len(absent) < len(lacking) or not likeliest:
                lacking, likeliest = absent, line.strip()
    names = " and ".join(f"`{required[name][0]}`" for name in lacking)
    found = f"its header is {likeliest[:200]!r}" if likeliest else "it is empty"
    raise InputError(f"{path}: the table needs a column {names}; {found}")


def _places(path: Path, row: int, header: list[str], columns: Columns) -> dict[str, int]:
    """Where each column is. Its first heading wins over the others that it may have."""
    keys = [_heading_key(cell) for cell in header]
    places = {}
    for name, (usual, *others) in columns.items():
        found = [n for n, key in enumerate(keys) if key == _heading_key(usual)] or [
            n for n, key in enumerate(keys) if key in map(_heading_key, others)
        ]
        if len(found) > 1:
            both = " and ".join(repr(header[n]) for n in found)
            raise InputError(f"{path}, row {row}: {both} could each be `{usual}`; rename one")
        if found:
            places[name] = found[0]
    return places


def _heading_key(heading: str) -> str:
    return re.sub(r"\W", "", spelling_key(heading))
