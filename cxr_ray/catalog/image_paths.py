"""From what a table says in its path column to the files, wherever the table was written."""

import os
import re
from functools import cache

import pandas as pd

from cxr_ray.catalog.columns import map_distinct
from cxr_ray.catalog.files import FileIndex
from cxr_ray.storage.paths import AnyPath, absolute, as_path, is_remote, list_remote_files

PLAIN_PATH = re.compile(r"(\w[\w.-]*/)+\w[\w.-]*")


def find_images(written: pd.Series, root: AnyPath, locations: list[str]) -> pd.DataFrame:
    """Each row's `name` within its source, and the `path` of its file.

    If no file lies where the table says, they are all looked up below `root` by their names, with
    any extension. That is never done for single files, which could then be mistaken for others.
    """
    resolver = _Resolver(root)
    names = map_distinct(resolver.image_name, written)
    paths = list(map(resolver.join, names.tolist()))
    if not (any(map(os.path.isfile, paths)) or list_remote_files(paths).keys() & set(paths)):
        files = FileIndex(root)
        found = map(files.search, names.tolist(), locations)
        paths = [path or listed for path, listed in zip(found, paths, strict=True)]
    return pd.DataFrame({"name": names, "path": paths}, dtype=object)


class _Resolver:
    def __init__(self, root: AnyPath) -> None:
        self._root = str(root)
        self._root_name = root.name
        self._has_folder = cache(lambda name: (root / name).is_dir())

    def join(self, name: str) -> str:
        if is_remote(name) or name.startswith("/"):
            return name
        path = f"{self._root}/{name}"
        return absolute(path) if ".." in name and is_remote(path) else path  # S3 keeps `..`.

    def image_name(self, written: str) -> str:
        """The path from the root, unless it is absolute."""
        if is_remote(written):
            return absolute(written)
        if PLAIN_PATH.fullmatch(written) and self._has_folder(written.partition("/")[0]):
            return written  # The rest would give the same, and is slow for a large table.
        name = os.path.normpath(os.path.expanduser(written.replace("\\", "/")))
        parts = name.strip("/").split("/")
        if re.match(r"[A-Za-z]:|\\\\|/", written):
            # `D:\export\1.dcm` is looked up as `export/1.dcm`, and then as `1.dcm`.
            # A path from the root of another computer keeps at least one of its folders.
            starts = range(len(parts) - 1) if written.startswith("/") else range(1, len(parts))
            if not os.path.isfile(name):
                for shorter in ("/".join(parts[start:]) for start in starts):
                    if as_path(self.join(shorter)).is_file():
                        return shorter
        elif len(parts) > 1 and not self._has_folder(parts[0]):
            # `CheXpert-v1.0/train/1.jpg` starts above the table, which lies beside `train`.
            starts_above = len(parts) > 2 and self._has_folder(parts[1])
            if starts_above or parts[0] == self._root_name:
                return "/".join(parts[1:])
        return name
