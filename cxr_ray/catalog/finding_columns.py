"""Labels in a table that has a column of 1, 0 and -1 for each finding."""

from collections.abc import Collection
from functools import cache

from cxr_ray.catalog import findings
from cxr_ray.catalog.findings import NORMAL, VOCABULARY, Labels
from cxr_ray.catalog.records import BLANKS, parse_findings
from cxr_ray.catalog.table_files import TextTable, exact_headings
from cxr_ray.errors import InputError, parse_at

CELL_VALUES = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "true", "yes"), 1),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "false", "no"), 0),
    **dict.fromkeys(("-1", "-1.0", "-1,0", "-1.00", "−1", *BLANKS), -1),
}


def choose_finding_columns(
    table: TextTable, taken: Collection[int], wanted: Collection[str]
) -> dict[str, int]:
    """Each finding's column, among those that are not `taken`.

    Unless some are `wanted` by name, a column counts if its heading is a known finding, or if it
    holds only 1, 0 and -1.
    """
    location = table.header_location
    wanted_columns = table.find_columns(exact_headings(*wanted))
    if absent := set(wanted) - wanted_columns.keys():
        raise InputError(f"{location}: finding_columns names {min(absent)!r}, which is no column")
    columns: dict[str, int] = {}
    for index, heading in enumerate(table.header):
        if wanted:
            is_finding = index in wanted_columns.values()
        else:
            values = {row.cells[index].lower() for row in table.rows} - BLANKS
            is_binary = bool(values) and values <= CELL_VALUES.keys()
            is_finding = is_binary or findings.canonical_name(heading) in VOCABULARY
        if is_finding and heading and index not in taken:
            names = parse_at(location, parse_findings, heading)
            if len(names) != 1 or names & columns.keys():
                raise InputError(f"{location}: the heading {heading!r} must name one finding, once")
            columns[min(names)] = index
    findings.require_few_findings(columns, location)
    return columns


def labels_from_columns(table: TextTable, columns: dict[str, int]) -> list[Labels]:
    @cache
    def parse_cells(cells: tuple[str, ...]) -> Labels:
        values = {}
        for name, cell in zip(columns, cells, strict=True):
            if cell.lower() not in CELL_VALUES:
                raise ValueError(f"{name} is {cell!r}; write 1, 0, or -1 or blank if unknown")
            values[name] = CELL_VALUES[cell.lower()]
        positive = frozenset(name for name in values if values[name] == 1)
        negative = frozenset(name for name in values if values[name] == 0)
        if NORMAL in positive and len(positive) > 1:
            raise ValueError(
                f"the image is normal but has {min(positive - {NORMAL})!r}; if that is no finding, "
                "list those that are in the source's finding_columns"
            )
        if len(negative) == len(columns) and NORMAL not in columns:
            positive = frozenset({NORMAL})
        return findings.complete_labels(positive, negative)

    return [
        parse_at(location, parse_cells, tuple(cells[index] for index in columns.values()))
        for location, cells in table.rows
    ]
