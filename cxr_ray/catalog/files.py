"""Finding a source's files."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from cxr_ray.errors import InputError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def walk(root: Path) -> Iterator[tuple[str, str]]:
    """The folder and name of every file below `root`, through links but never round a loop."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot list the folder: {error.strerror}")

    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=refuse):
        above = {path.resolve() for path in (Path(folder), *Path(folder).parents)}
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not is_clutter(name) and Path(folder, name).resolve() not in above
        )
        yield from ((folder, name) for name in sorted(names) if not is_clutter(name))


def find_table(path: Path, *names: str) -> Path:
    """A published collection's table, given the table itself or its folder."""
    for candidate in (path, *(path / name for name in names)):
        if candidate.is_file():
            return candidate
    raise InputError(f"{path}: found no {' or '.join(names)}; give the folder that holds it")


class FileIndex:
    """The images below a folder, by stem: resized copies often change the extension."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for folder, name in walk(root):
            if name.lower().endswith(IMAGE_SUFFIXES):
                self._by_stem[_stem(name)].append(f"{folder}/{name}")

    def find(self, name: str, origin: str) -> str:
        """The file's path, or where it should be if it is missing."""
        paths = self._by_stem.get(_stem(name), [])
        paths = [path for path in paths if path.endswith(f"/{name}")] or paths
        if len(paths) > 1 and len({os.path.realpath(path) for path in paths}) > 1:
            raise InputError(f"{origin}: {name} could be {paths[0]} or {paths[1]}; move one away")
        return paths[0] if paths else f"{self._root}/{name}"


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name
