"""Files through PyArrow's file systems, and manifests that tell whole work from half-done work.

Nothing is renamed or changed in place. Work writes its files and then a manifest that lists them.
"""

import csv
import hashlib
import io
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileType

from cxr_ray.errors import InputError
from cxr_ray.study.places import info, is_remote, listing, reach

FORMAT_VERSION = 3
Manifest = dict[str, Any]


def key_of(*parts: Any) -> str:
    """A digest of bytes, arrays and anything that JSON can hold."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = part.tolist() if part.dtype == object else part.tobytes()
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class Folder:
    path: str  # absolute, or below s3://

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.at(name))

    def at(self, name: str) -> str:
        return f"{self.path}/{name}"

    def names(self) -> list[str]:
        return sorted(file.base_name for file in listing(self.path))

    def size(self, name: str) -> int | None:
        size: int | None = info(self.at(name)).size
        return size

    def make(self) -> None:
        """S3 has no folders."""
        if not is_remote(self.path):
            os.makedirs(self.path, exist_ok=True)

    def mapped(self, name: str) -> pa.Buffer:
        """A local file is not copied, so that all the processes of a node share it."""
        filesystem, path = reach(self.at(name))
        with filesystem.open_input_file(path) as file:
            return file.read_buffer()

    def read(self, name: str) -> bytes:
        return self.mapped(name).to_pybytes()

    def write(self, name: str, data: bytes | pa.Buffer | memoryview) -> None:
        filesystem, path = reach(self.at(name))
        try:
            if not is_remote(self.path):
                filesystem.create_dir(os.path.dirname(path))
                self.delete(name)  # a reader who has mapped the old file keeps it whole
            with filesystem.open_output_stream(path, compression=None) as file:
                file.write(data)
        except OSError as error:
            if not error.errno:
                raise
            raise OSError(error.errno, os.strerror(error.errno), self.at(name)) from None

    def delete(self, name: str) -> None:
        (filesystem, path), kind = reach(self.at(name)), info(self.at(name)).type
        with suppress(FileNotFoundError):
            if kind == FileType.Directory:
                filesystem.delete_dir(path)
            elif kind == FileType.File:
                filesystem.delete_file(path)

    def read_array(self, name: str) -> np.ndarray:
        return np.load(io.BytesIO(self.read(name)))

    def write_array(self, name: str, array: np.ndarray) -> None:
        data = io.BytesIO()
        np.save(data, array)
        self.write(name, data.getvalue())

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self.mapped(name))).read(columns)

    def write_table(self, name: str, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd")
        self.write(name, sink.getvalue())

    def write_csv(self, name: str, table: pa.Table) -> None:
        self.write(name, csv_bytes(table))

    def commit(self, name: str, files: Iterable[str] = (), **facts: Any) -> Manifest:
        """Declare these files whole. This is the last step of any piece of work."""
        sizes = {file: self.size(file) for file in files}
        manifest = {"format": FORMAT_VERSION, "files": sizes, **facts}
        self.write(name, json.dumps(manifest).encode())
        return manifest

    def manifest(self, name: str) -> Manifest | None:
        """None if it is absent or cut off."""
        try:
            manifest: Manifest = json.loads(self.read(name))
        except (FileNotFoundError, ValueError):
            return None
        if manifest["format"] > FORMAT_VERSION:
            raise InputError(f"{self.at(name)} was written by a newer cxr-ray; upgrade to open it")
        return manifest

    def committed(self, name: str) -> Manifest | None:
        """The manifest, if it is whole and so are all its files."""
        manifest = self.manifest(name)
        if manifest and all(self.size(file) == size for file, size in manifest["files"].items()):
            return manifest
        return None

    def retract(self, name: str) -> None:
        """Delete a manifest's files and then itself, so that an interruption leaves no orphans."""
        for file in (self.manifest(name) or {"files": ()})["files"]:
            self.delete(file)
        self.delete(name)


def csv_bytes(table: pa.Table) -> bytes:
    text = io.StringIO()
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in (table.column_names, *rows))
    return text.getvalue().encode()


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value
