"""A folder per class, optionally inside train/, val/ and test/."""

import re
from pathlib import Path

from cxr_ray.catalog.entry import ROLES, Entry, parse_labels
from cxr_ray.catalog.files import IMAGE_SUFFIXES, walk
from cxr_ray.catalog.findings import findings
from cxr_ray.errors import InputError, located
from cxr_ray.study.settings import Source

NOT_IMAGES = (".txt", ".csv", ".json", ".md", ".xlsx", ".xml", ".yaml", ".yml", ".pdf", ".zip")


def read(source: Source) -> list[Entry]:
    root = Path(source.path)
    listed = []
    for folder, file in walk(root):
        path = Path(folder, file)
        folders = list(path.relative_to(root).parts[:-1])
        role = ROLES[folders.pop(0).lower()] if folders and folders[0].lower() in ROLES else None
        if file.lower().endswith(IMAGE_SUFFIXES) or (
            folders and not file.lower().endswith(NOT_IMAGES)
        ):
            listed.append(
                (path, role, located(folder, parse_labels, folders[0] if folders else ""))
            )
    named = frozenset().union(*(present for _, _, present in listed))
    if not named:
        raise InputError(f"{root}: expected a folder per class, each holding that class's images")
    return [
        Entry(
            name=path.relative_to(root).as_posix(),
            origin=str(path),
            path=str(path),
            findings=findings(present, named),
            patient=_patient(path.relative_to(root).as_posix(), source.patient_pattern),
            given_role=role,
        )
        for path, role, present in listed
    ]


def _patient(name: str, pattern: str | None) -> str | None:
    """The pattern's first group that matched, or else all that it matched."""
    match = re.search(pattern, name) if pattern else None
    return next((text for text in (*match.groups(), match[0]) if text), None) if match else None
