"""Images in folders: a folder per class, or one `label` for all, also inside train/ and test/."""

import re

from cxr_ray.catalog.entry import ROLES, Entry, parse_labels
from cxr_ray.catalog.files import DICOM_SUFFIXES, IMAGE_SUFFIXES, walk
from cxr_ray.catalog.findings import labelled
from cxr_ray.catalog.headers import read_header, with_header, with_tags
from cxr_ray.errors import InputError, located
from cxr_ray.study.places import place
from cxr_ray.study.settings import Source

NOT_IMAGES = (".txt", ".csv", ".json", ".md", ".xlsx", ".xml", ".yaml", ".yml", ".pdf", ".zip")
MASK_FOLDERS = ("mask", "masks")


def read(source: Source) -> list[Entry]:
    return [with_header(entry) for entry in listed(source)]


def read_dicom(source: Source) -> list[Entry]:
    """The same, but only the files that are DICOM by content or by name."""
    headers = ((entry, read_header(entry.path)) for entry in listed(source))
    return [
        with_tags(entry, tags or {})
        for entry, tags in headers
        if tags is not None or entry.path.lower().endswith(DICOM_SUFFIXES)
    ]


def listed(source: Source) -> list[Entry]:
    root, found = place(source.path), []
    for folder, file in walk(root):
        folders = list(place(folder).relative_to(root).parts)
        role = ROLES[folders.pop(0).lower()] if folders and folders[0].lower() in ROLES else None
        label = source.label or (folders[0] if folders else "")
        lower = file.lower()
        if lower.endswith(IMAGE_SUFFIXES) or (label and not lower.endswith(NOT_IMAGES)):
            is_mask = any(name.lower() in MASK_FOLDERS for name in folders)
            present = frozenset() if is_mask else located(folder, parse_labels, label)
            found.append((place(folder) / file, role, present, is_mask))
    named = frozenset().union(*(present for _, _, present, _ in found))
    if not named:
        raise InputError(
            f"{root}: found no folder per class with images in it; for images of one class, give "
            "the source a `label`"
        )
    return [
        Entry(
            name=path.relative_to(root).as_posix(),
            origin=str(path),
            path=str(path),
            findings=labelled(present, named),
            patient=_patient(path.relative_to(root).as_posix(), source.patient_pattern),
            given_role=role,
            excluded="a mask, not a radiograph" if is_mask else None,
        )
        for path, role, present, is_mask in found
    ]


def _patient(name: str, pattern: str | None) -> str | None:
    """The pattern's first group that matched, or else all that it matched."""
    match = re.search(pattern, name) if pattern else None
    return next((text for text in (*match.groups(), match[0]) if text), None) if match else None
