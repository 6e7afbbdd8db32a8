"""Finding a source's files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from cxr_ray.errors import InputError
from cxr_ray.storage.paths import S3_PREFIX, AnyPath, as_path, list_folder

PLAIN_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".jp2", ".gif")
DICOM_SUFFIXES = (".dcm", ".dicom")
IMAGE_SUFFIXES = PLAIN_IMAGE_SUFFIXES + DICOM_SUFFIXES
SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "dicomdir")


def is_system_file(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FILES


def walk_files(root: AnyPath) -> Iterator[tuple[str, str]]:
    """The folder and name of every file below `root`."""
    if isinstance(root, Path):
        return _walk_disk(root)
    files = (
        as_path(S3_PREFIX + file.path) for file in list_folder(str(root), True) if file.is_file
    )
    kept = (file for file in files if not any(map(is_system_file, file.relative_to(root).parts)))
    return ((str(file.parent), file.name) for file in sorted(kept))


def _walk_disk(root: Path) -> Iterator[tuple[str, str]]:
    """Links are followed, except those that lead back to a folder above them."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot list the folder: {error.strerror}")

    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=refuse):
        ancestors = {path.resolve() for path in (Path(folder), *Path(folder).parents)}
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not is_system_file(name) and Path(folder, name).resolve() not in ancestors
        )
        for name in sorted(names):
            if re.search("[\udc80-\udcff]", folder + name):  # Python's escapes for other bytes
                raise InputError(f"{f'{folder}/{name}'!a}: the name is not UTF-8; rename it")
            if not is_system_file(name):
                yield folder, name


def images_below(root: AnyPath) -> list[AnyPath]:
    files = (as_path(folder) / name for folder, name in walk_files(root))
    return [file for file in files if file.name.lower().endswith(IMAGE_SUFFIXES)]


def find_table(path: AnyPath, *names: str) -> AnyPath:
    """A published collection's table, given the table itself or its folder."""
    for candidate in (path, *(path / name for name in names)):
        if candidate.is_file():
            return candidate
    raise InputError(f"{path}: found no {' or '.join(names)}; give the folder that holds it")


class FileIndex:
    """The images below a folder, by name without the extension, which resized copies change."""

    def __init__(self, root: AnyPath, usual_folder: str = "") -> None:
        self._root = root / usual_folder if (root / usual_folder).is_dir() else root
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for folder, name in walk_files(self._root):
            if name.lower().endswith(IMAGE_SUFFIXES):
                self._by_stem[stem(name)].append(f"{folder}/{name}")

    def find(self, name: str, location: str) -> str:
        """The file's path, or where it should be if it is missing."""
        paths = self._by_stem.get(stem(name), [])
        paths = [path for path in paths if path.endswith(f"/{name}")] or paths
        if len(paths) > 1 and len({os.path.realpath(path) for path in paths}) > 1:
            raise InputError(f"{location}: {name} could be {paths[0]} or {paths[1]}; move one away")
        return paths[0] if paths else f"{self._root}/{name}"


def stem(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
