"""A user's own table, with a row per image."""

import os
import re

from cxr_ray.catalog.columns import finding_columns, findings_by_column
from cxr_ray.catalog.entry import ROLES, Entry, described, optional, parse_labels
from cxr_ray.catalog.findings import VOCABULARY, Findings, canonical, labelled
from cxr_ray.catalog.headers import with_header
from cxr_ray.catalog.sheets import Sheet, open_sheet
from cxr_ray.errors import InputError, located
from cxr_ray.study.places import absolute, is_remote, place
from cxr_ray.study.settings import Source

PATH = {"path": ["path", "file", "filename", "filepath", "image", "image path"]}
COLUMNS = {
    **PATH,
    "labels": ["labels", "label", "finding", "findings", "finding labels"],
    "patient": ["patient", "patient id", "patients", "subject", "subject id"],
    "view": ["view", "view position", "projection"],
    "age": ["age", "patient age"],
    "sex": ["sex", "gender", "patient sex", "patient gender"],
    "severity": ["severity"],
    "split": ["split"],
}


def read(source: Source) -> list[Entry]:
    sheet = open_sheet(place(source.path), PATH)
    root = str(sheet.path.parent)
    entries: list[Entry] = []
    first_listing: dict[str, Entry] = {}
    for (origin, row), known in zip(sheet.records(COLUMNS), _findings(sheet, source), strict=True):
        if not row["path"]:
            raise InputError(f"{origin}: the path is blank; fill it in or delete the row")
        name = _local_name(row["path"], root)
        entry = described(name, origin, _path(name, root), known, row)._replace(
            severity=optional(row["severity"]),
            given_role=ROLES.get(row["split"].lower(), optional(row["split"])),
        )
        first = first_listing.setdefault(name, entry)
        if first.findings != entry.findings:
            raise InputError(
                f"{origin}: {name} is also in {first.origin.rpartition(', ')[2]}, with other "
                "labels; give an image one row, with its labels as a|b"
            )
        entries.append(with_header(entry))
    return entries


def _findings(sheet: Sheet, source: Source) -> list[Findings]:
    places, origin = sheet.places(COLUMNS), f"{sheet.path}, row {sheet.header_row}"
    if source.finding_columns or "labels" not in places:
        if columns := finding_columns(sheet, places.values(), source.finding_columns):
            return findings_by_column(sheet, columns)
        raise InputError(
            f"{origin}: the table needs a column `labels`, or a column of 1 and 0 per finding; "
            f"its header is {','.join(sheet.header)[:200]!r}"
        )
    for heading in sheet.header:
        if canonical(heading) in VOCABULARY:
            labels = sheet.header[places["labels"]]
            raise InputError(f"{origin}: both {labels!r} and {heading!r} give labels; keep one way")
    present = [located(at, parse_labels, cells[places["labels"]]) for at, cells in sheet.rows]
    named = frozenset().union(*present)
    return [labelled(names, named) for names in present]


def _path(name: str, root: str) -> str:
    path = name if is_remote(name) else os.path.join(root, name)
    return absolute(path) if is_remote(path) else path  # S3 knows no `..`


def _local_name(written: str, root: str) -> str:
    """A path from a Windows drive or share means the longest end of it that is beside the table."""
    if is_remote(written):
        return absolute(written)
    name = os.path.normpath(os.path.expanduser(written.replace("\\", "/")))
    if re.match(r"[A-Za-z]:|\\\\", written) and not os.path.isfile(name):
        parts = name.strip("/").split("/")
        ends = ("/".join(parts[n:]) for n in range(1, len(parts)))
        return next((end for end in ends if place(_path(end, root)).is_file()), name)
    return name
