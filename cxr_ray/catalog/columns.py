"""Labels given as a column per finding."""

from collections.abc import Collection
from functools import cache

from cxr_ray.catalog.entry import BLANKS, parse_labels
from cxr_ray.catalog.findings import NORMAL, VOCABULARY, Findings, canonical, findings
from cxr_ray.catalog.sheets import Sheet
from cxr_ray.errors import InputError, located

ANSWERS = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "true", "yes"), 1),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "false", "no"), 0),
    **dict.fromkeys(("-1", "-1.0", "-1,0", "-1.00", "−1", *BLANKS), -1),
}


def finding_columns(sheet: Sheet, taken: Collection[int], named: Collection[str]) -> dict[str, int]:
    """Those `named`, or else those of a known finding and any that holds only 1, 0 and -1."""
    origin, chosen = f"{sheet.path}, row {sheet.header_row}", sheet.places({n: [n] for n in named})
    if absent := set(named) - chosen.keys():
        raise InputError(f"{origin}: finding_columns names {min(absent)!r}, which is no column")
    columns: dict[str, int] = {}
    for place, heading in enumerate(sheet.header):
        if not heading or place in taken:
            continue
        answers = {cells[place].lower() for _, cells in sheet.rows}
        likely = canonical(heading) in VOCABULARY or (
            answers <= ANSWERS.keys() and answers - BLANKS
        )
        if place in chosen.values() if named else likely:
            names = located(origin, parse_labels, heading)
            if len(names) != 1 or names & columns.keys():
                raise InputError(f"{origin}: the heading {heading!r} must name one finding, once")
            columns[min(names)] = place
    return columns


def findings_by_column(sheet: Sheet, columns: dict[str, int]) -> list[Findings]:
    @cache
    def of_answers(answers: tuple[int, ...]) -> Findings:
        by_name = dict(zip(columns, answers, strict=True))
        present, absent = (frozenset(n for n in by_name if by_name[n] == a) for a in (1, 0))
        if NORMAL in present and len(present) > 1:
            raise ValueError(
                f"the image is normal but has {min(present - {NORMAL})!r}; if that is no finding, "
                "list those that are in the source's finding_columns"
            )
        if set(answers) == {0} and NORMAL not in columns:
            present = frozenset({NORMAL})
        return findings(present, absent)

    def of_row(cells: list[str]) -> Findings:
        for name, place in columns.items():
            if cells[place].lower() not in ANSWERS:
                raise ValueError(
                    f"{name} is {cells[place]!r}; write 1, 0, or -1 or blank if unknown"
                )
        return of_answers(tuple(ANSWERS[cells[place].lower()] for place in columns.values()))

    return [located(origin, of_row, cells) for origin, cells in sheet.rows]
