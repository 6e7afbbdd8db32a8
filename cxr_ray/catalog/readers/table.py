"""A user's own table, with a row per image."""

import os
from pathlib import Path

from cxr_ray.catalog.entry import (
    ROLES,
    Entry,
    optional,
    parse_age,
    parse_labels,
    parse_sex,
    parse_view,
)
from cxr_ray.catalog.findings import findings
from cxr_ray.catalog.sheets import read_sheet
from cxr_ray.errors import InputError, located
from cxr_ray.study.settings import Source

REQUIRED = {
    "path": ["path", "file", "filename", "filepath", "image", "image path"],
    "labels": ["labels", "label", "finding", "findings", "finding labels"],
}
OPTIONAL = {
    "patient": ["patient", "patient id", "patients", "subject", "subject id"],
    "view": ["view", "view position", "projection"],
    "age": ["age", "patient age"],
    "sex": ["sex", "gender", "patient sex", "patient gender"],
    "severity": ["severity"],
    "split": ["split"],
}


def read(source: Source) -> list[Entry]:
    table = Path(source.path)
    rows = [
        (origin, row, located(origin, parse_labels, row["labels"]))
        for origin, row in read_sheet(table, REQUIRED, OPTIONAL)
    ]
    named = frozenset().union(*(present for _, _, present in rows))
    entries: list[Entry] = []
    first_listing: dict[str, Entry] = {}
    for origin, row, present in rows:
        if not row["path"]:
            raise InputError(f"{origin}: the path is blank; fill it in or delete the row")
        name = os.path.normpath(row["path"].replace("\\", "/"))
        entry = Entry(
            name=name,
            origin=origin,
            path=os.path.join(table.parent, os.path.expanduser(name)),
            findings=findings(present, named),
            patient=optional(row["patient"]),
            view=parse_view(row["view"]),
            age=parse_age(row["age"]),
            sex=parse_sex(row["sex"]),
            severity=optional(row["severity"]),
            given_role=ROLES.get(row["split"].lower(), optional(row["split"])),
        )
        first = first_listing.setdefault(name, entry)
        if first.findings != entry.findings:
            raise InputError(
                f"{origin}: {name} is also in {first.origin.rpartition(', ')[2]}, with other "
                "labels; give an image one row, with its labels as a|b"
            )
        entries.append(entry)
    return entries
