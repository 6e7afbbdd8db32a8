"""Paths on a disk or below s3://. Both are reached through PyArrow's file systems."""

import io
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO

from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType, LocalFileSystem

from cxr_ray.errors import InputError

S3_PREFIX = "s3://"
RAY_WORKING_DIR = "/runtime_resources/working_dir_files/"  # Relative paths of a Ray job lie in it.
MAX_FOLDERS_TO_LIST_SEPARATELY = 100
# A URL with `user:password@` or with a query, alone or as a value inside a `--set` option.
URL_WITH_CREDENTIALS = r"(^|=|['\"{\[,:]\s*)(\w+://([^/\s]*@|[^/\s]*:\S*@)|s3://\S*\?)"


class S3Path(PurePosixPath):
    """An s3:// path with the reading methods of `Path`.

    The libraries that offer such a class would add a second S3 client beside PyArrow's.
    """

    def __str__(self) -> str:
        return re.sub("^s3:/", S3_PREFIX, super().__str__())

    def is_file(self) -> bool:
        return file_info(str(self)).type == FileType.File

    def is_dir(self) -> bool:
        return file_info(str(self)).type == FileType.Directory

    def exists(self) -> bool:
        return file_info(str(self)).type != FileType.NotFound

    def open(self, mode: str = "rb") -> IO[bytes]:
        return io.BytesIO(self.read_bytes())

    def read_bytes(self, limit: int | None = None) -> bytes:
        filesystem, path = split_filesystem(str(self))
        with filesystem.open_input_file(path) as file:
            return bytes(file.read(limit))

    def read_text(self, encoding: str, errors: str) -> str:
        return self.read_bytes().decode(encoding, errors)


AnyPath = Path | S3Path
PathLike = str | os.PathLike[str]


def is_remote(path: PathLike) -> bool:
    return os.fspath(path).startswith(S3_PREFIX)


def as_path(path: PathLike) -> AnyPath:
    return S3Path(path) if is_remote(path) else Path(path)


def absolute(path: PathLike, base: AnyPath | None = None) -> str:
    """Resolve a path that a user wrote, starting from `base` or else from the working folder.

    A link to a file is not followed, since the images of a linked table lie beside the link.
    """
    text = os.fspath(path)
    refuse_credentials(text)
    if "://" in text and not re.match(r"s3://[^/]", text):
        raise InputError(f"{text}: give a path on a disk or a mount, or s3://BUCKET/…")
    if isinstance(base, S3Path) and not is_remote(text) and not text.startswith(("/", "~")):
        text = f"{base}/{text}"
    if is_remote(text):
        return S3_PREFIX + os.path.normpath(text.removeprefix(S3_PREFIX))
    local = Path(base or Path.cwd(), os.path.expanduser(text))
    return str(local.parent.resolve() / local.name if local.is_file() else local.resolve())


def refuse_credentials(text: str) -> None:
    """Credentials in a path would end up in study.yaml and the log. The error never quotes them."""
    if re.search(URL_WITH_CREDENTIALS, text):
        raise InputError(
            "a path may hold no credentials and no `?`. Set AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or use a profile or an instance role."
        )


def split_filesystem(path: str) -> tuple[FileSystem, str]:
    """A path's file system, and the path within it. Each process finds its own credentials."""
    if not is_remote(path):
        return LocalFileSystem(use_mmap=True), path
    inner_path = path.removeprefix(S3_PREFIX)
    return _bucket_filesystem(inner_path.partition("/")[0]), inner_path


def file_info(path: str) -> FileInfo:
    filesystem, inner_path = split_filesystem(path)
    return filesystem.get_file_info(inner_path)


def list_folder(path: str, recursive: bool = False) -> list[FileInfo]:
    """A folder that does not exist counts as empty."""
    filesystem, inner_path = split_filesystem(path)
    selector = FileSelector(inner_path, allow_not_found=True, recursive=recursive)
    return filesystem.get_file_info(selector)


def list_remote_files(paths: Iterable[str]) -> dict[str, FileInfo]:
    """All the files in the S3 folders of these paths. One request lists 1,000 files."""
    folders = {path.rpartition("/")[0].removeprefix(S3_PREFIX) for path in filter(is_remote, paths)}
    # With a folder for each patient, it takes fewer requests to list all that is below their root.
    recursive = len(folders) > MAX_FOLDERS_TO_LIST_SEPARATELY
    if recursive:
        by_bucket: dict[str, list[str]] = {}
        for folder in folders:
            by_bucket.setdefault(folder.partition("/")[0], []).append(folder)
        folders = set(map(os.path.commonpath, by_bucket.values()))
    files = (file for folder in folders for file in list_folder(S3_PREFIX + folder, recursive))
    return {S3_PREFIX + file.path: file for file in files if file.is_file}


@cache
def _bucket_filesystem(bucket: str) -> FileSystem:
    return FileSystem.from_uri(f"{S3_PREFIX}{bucket}?allow_delayed_open=true")[0]
