"""Where files lie: on a disk or mount, or below s3://. Both are reached through PyArrow."""

import io
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO

from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType, LocalFileSystem

from cxr_ray.errors import InputError

S3 = "s3://"


class S3Path(PurePosixPath):
    """As much of `Path` as reading needs."""

    def __str__(self) -> str:
        return re.sub("^s3:/", S3, super().__str__())

    def is_file(self) -> bool:
        return info(str(self)).type == FileType.File

    def is_dir(self) -> bool:
        return info(str(self)).type == FileType.Directory

    def exists(self) -> bool:
        return info(str(self)).type != FileType.NotFound

    def open(self, mode: str = "rb") -> IO[bytes]:
        return io.BytesIO(self.read_bytes())

    def read_bytes(self, most: int | None = None) -> bytes:
        filesystem, path = reach(str(self))
        with filesystem.open_input_file(path) as file:
            return bytes(file.read(most))

    def read_text(self, encoding: str, errors: str) -> str:
        return self.read_bytes().decode(encoding, errors)


Place = Path | S3Path
Named = str | os.PathLike[str]


def is_remote(path: Named) -> bool:
    return os.fspath(path).startswith(S3)


def place(path: Named) -> Place:
    return S3Path(path) if is_remote(path) else Path(path)


def absolute(path: Named, base: Place | None = None) -> str:
    """From what a user wrote. Links are followed, but a linked table keeps its own place."""
    text = os.fspath(path)
    refuse_credentials(text)
    if "://" in text and not re.match(r"s3://[^/]", text):
        raise InputError(f"{text}: give a path on a disk or a mount, or s3://BUCKET/…")
    if isinstance(base, S3Path) and not is_remote(text) and not text.startswith(("/", "~")):
        text = f"{base}/{text}"
    if is_remote(text):
        return S3 + os.path.normpath(text.removeprefix(S3))
    local = Path(base or Path.cwd(), os.path.expanduser(text))
    return str(local.parent.resolve() / local.name if local.is_file() else local.resolve())


def refuse_credentials(text: str) -> None:
    """They would be copied into study.yaml and the logs, so not even the message repeats them."""
    if re.search(r"(^|=|['\"{\[,:]\s*)(\w+://([^/\s]*@|[^/\s]*:\S*@)|s3://\S*\?)", text):
        raise InputError(
            "a path may hold no credentials and no `?`. Set AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or use a profile or an instance role."
        )


def reach(path: str) -> tuple[FileSystem, str]:
    """A path's file system, and its name there. Each process finds its own credentials."""
    if not is_remote(path):
        return _disk(), path
    inner = path.removeprefix(S3)
    return _bucket(inner.partition("/")[0]), inner


def info(path: str) -> FileInfo:
    filesystem, inner = reach(path)
    return filesystem.get_file_info(inner)


def listing(folder: str, recursive: bool = False) -> list[FileInfo]:
    filesystem, inner = reach(folder)
    found: list[FileInfo] = filesystem.get_file_info(FileSelector(inner, True, recursive))
    return found


def remote_files(paths: Iterable[str]) -> dict[str, FileInfo]:
    """The files beside those of the paths that are remote: a request gives 1,000 of them."""
    folders = {path.rpartition("/")[0] for path in paths if is_remote(path)}
    # A folder for each patient would cost more requests than all the files above them.
    if deep := len(folders) > 100:
        buckets = {"/".join(folder.split("/")[:3]) + "/" for folder in folders}
        insides = ([f[len(S3) :] for f in folders if f"{f}/".startswith(b)] for b in buckets)
        folders = {S3 + os.path.commonpath(inside) for inside in insides}
    return {S3 + file.path: file for f in folders for file in listing(f, deep) if file.is_file}


@cache
def _disk() -> FileSystem:
    return LocalFileSystem(use_mmap=True)


@cache
def _bucket(name: str) -> FileSystem:
    return FileSystem.from_uri(f"{S3}{name}?allow_delayed_open=true")[0]
