"""Moving finished results from the pending folder into the run folder, as a single step.

The moves are written down before the first is made, so the next command completes them if this one
is interrupted. A run folder therefore never mixes the results of two studies.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from cxr_ray.storage.folder import Folder, Manifest
from cxr_ray.study.layout import PENDING, PREVIOUS, PUBLISHING, STATE, manifest_file

TEXT_SUFFIXES = (".csv", ".html", ".yaml")


def files_of(manifests: Mapping[str, Manifest]) -> set[str]:
    """The manifests' own files, and those that they list."""
    listed = {file for manifest in manifests.values() for file in manifest["files"]}
    return listed | set(map(manifest_file, manifests))


def publish_files(root: Folder, to_move: Iterable[str], to_delete: Iterable[str]) -> None:
    root.commit(PUBLISHING, {}, move=sorted(to_move), delete=sorted(to_delete))
    finish_publishing(root)


def finish_publishing(root: Folder) -> None:
    plan = root.read_manifest(PUBLISHING) or {"move": [], "delete": []}
    for file in plan["delete"]:
        root.delete(file)
    for file in plan["move"]:
        if (root / PENDING).size(file) is not None:
            (root / PENDING).move(file, root)
    root.delete(PUBLISHING)


def was_edited(root: Folder, file: str, manifest: Manifest) -> bool:
    """Whether someone has changed or swapped a published file. Lost or zeroed text is no edit."""
    if file.startswith(STATE) or not root.size(file) or root.is_intact(file, manifest):
        return False
    if not file.endswith(TEXT_SUFFIXES):
        return True
    data = root.read(file)
    return b"\0" not in data or data.startswith(b"\xff\xfe")  # Excel's UTF-16 has zero bytes.


def keep_copies(root: Folder, files: Iterable[str]) -> Folder:
    """Copy these files into a new folder below `previous`, and return that folder."""
    copies = root / f"{PREVIOUS}/{datetime.now(UTC):%Y-%m-%d-%H%M%S-%f}"
    for file in files:
        if root.size(file) is not None:
            copies.write(file, root.read_buffer(file))
    return copies
