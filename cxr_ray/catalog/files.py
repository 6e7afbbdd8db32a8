"""Finding a source's files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from cxr_ray.errors import InputError
from cxr_ray.storage.paths import S3_PREFIX, AnyPath, as_path, list_folder

PLAIN_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".jp2", ".gif")
DICOM_SUFFIXES = (".dcm", ".dicom")
IMAGE_SUFFIXES = PLAIN_IMAGE_SUFFIXES + DICOM_SUFFIXES
SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "dicomdir", "@eadir", "$recycle.bin")
# Any other file may be an image, since DICOM files have all kinds of endings, or none.
NOT_AN_IMAGE = re.compile(
    r"(\.(txt|csv|tsv|json|md|xlsx?|parquet|xml|ya?ml|pdf|docx?|html?|zip|gz|tar|7z|py|ipynb|np[yz]|"
    r"log|inf|ini|exe|dll|db)|(^|/)(readme|licen[cs]e))$",
    re.IGNORECASE,
)
# Each matches a folder, such as `lung masks/`, or a file, such as `1_mask.png`.
DERIVED_IMAGES = {
    "a mask, not a radiograph": re.compile(
        r"(^|[/ _.-])(masks?|segmentations?)(/|\.\w+$)|(^|/)mask[_-]|_seg\.\w+$", re.I
    ),
    "a thumbnail": re.compile(
        r"(^|[/ _.-])(thumb(nail)?s?|previews?)(/|\.\w+$)|(^|/)thumb(nail)?[_-]", re.I
    ),
}


def is_system_file(name: str) -> bool:
    """Windows leaves a `:Zone.Identifier` file beside each download that is copied to Linux."""
    return name.startswith(".") or name.lower() in SYSTEM_FILES or name.endswith("Zone.Identifier")


def may_be_an_image(name: str) -> bool:
    return not NOT_AN_IMAGE.search(name)


def why_no_radiograph(name: str) -> str | None:
    """Whether a path, from its source's folder, names an image that was made from another one."""
    return next((why for why, pattern in DERIVED_IMAGES.items() if pattern.search(name)), None)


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
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not is_system_file(name) and not _leads_back(os.path.join(folder, name))
        )
        for name in sorted(names):
            if re.search("[\udc80-\udcff]", folder + name):  # Python's escapes for other bytes
                raise InputError(f"{f'{folder}/{name}'!a}: the name is not UTF-8; rename it")
            if not is_system_file(name):
                yield folder, name


def _leads_back(folder: str) -> bool:
    if not os.path.islink(folder):
        return False
    return Path(folder).resolve() in {parent.resolve() for parent in Path(folder).parents}


def images_below(root: AnyPath) -> list[AnyPath]:
    files = (as_path(folder) / name for folder, name in walk_files(root))
    return [file for file in files if file.name.lower().endswith(IMAGE_SUFFIXES)]


def find_table(path: AnyPath, *names: str) -> AnyPath:
    """A published collection's table, given the table itself or its folder."""
    if table := (path if path.is_file() else _first_file(path, names)):
        return table
    raise InputError(f"{path}: found no {' or '.join(names)}; give the folder that holds it")


def find_tables(folder: AnyPath, names: Mapping[str, Sequence[str]]) -> dict[str | None, AnyPath]:
    """The table of each role that the folder has, given the names that each may have."""
    tables = {role: _first_file(folder, names[role]) for role in names if folder.is_dir()}
    return {role: table for role, table in tables.items() if table}


def _first_file(folder: AnyPath, names: Sequence[str]) -> AnyPath | None:
    candidates = (folder / f"{name}{ending}" for name in names for ending in ("", ".gz"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


class FileIndex:
    """The images below a folder, by name without the extension, which resized copies change."""

    def __init__(self, root: AnyPath, usual_folder: str = "") -> None:
        self._root = str(root / usual_folder if (root / usual_folder).is_dir() else root)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        is_derived = cache(why_no_radiograph)
        for folder, name in walk_files(as_path(self._root)):
            inner_folder = f"{folder}/".removeprefix(f"{self._root}/")
            if may_be_an_image(name) and not is_derived(inner_folder):
                for key in {stem(name), inner_folder + stem(name)}:
                    self._by_stem[key].append(f"{folder}/{name}")

    def search(self, name: str, location: str) -> str | None:
        """The file of this name in any folder, or at this path from the root."""
        paths = self._by_stem.get(stem(name), [])
        if len(paths) > 1:
            paths = [path for path in paths if path.endswith(f"/{name}")] or paths
            paths = [path for path in paths if path == f"{self._root}/{name}"] or paths
        if len(paths) > 1 and len({os.path.realpath(path) for path in paths}) > 1:
            raise InputError(
                f"{location}: {name} could be {paths[0]} or {paths[1]}. "
                "Move one away, or name the right folder as the source's `images`."
            )
        return paths[0] if paths else None

    def find(self, name: str, location: str) -> str:
        """The file's path, or where it should be if it is missing."""
        return self.search(name, location) or f"{self._root}/{name}"


def stem(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
