"""Files through PyArrow's file systems, and manifests that tell whole work from half-done work.

Nothing is renamed or changed in place. Work writes its files and then a manifest that lists them.
"""

import csv
import hashlib
import io
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector, FileSystem, FileType, LocalFileSystem

from cxr_ray.errors import InputError

FORMAT_VERSION = 2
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
    filesystem: FileSystem
    path: str

    @classmethod
    def local(cls, path: str) -> "Folder":
        return cls(LocalFileSystem(use_mmap=True), path)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, self.at(name))

    def at(self, name: str) -> str:
        return f"{self.path}/{name}"

    def names(self) -> list[str]:
        listing = self.filesystem.get_file_info(FileSelector(self.path, allow_not_found=True))
        return sorted(info.base_name for info in listing)

    def size(self, name: str) -> int | None:
        return self.filesystem.get_file_info(self.at(name)).size

    def mapped(self, name: str) -> pa.Buffer:
        """A local file is not copied, so that all the processes of a node share it."""
        with self.filesystem.open_input_file(self.at(name)) as file:
            return file.read_buffer()

    def read(self, name: str) -> bytes:
        return self.mapped(name).to_pybytes()

    def write(self, name: str, data: bytes | pa.Buffer | memoryview) -> None:
        self.filesystem.create_dir(self.at(name).rpartition("/")[0])
        # A new file, so that a reader who has mapped the old one, or a link to it, keeps it whole.
        self.delete(name)
        with self.filesystem.open_output_stream(self.at(name), compression=None) as file:
            file.write(data)

    def delete(self, name: str) -> None:
        kind = self.filesystem.get_file_info(self.at(name)).type
        with suppress(FileNotFoundError):
            if kind == FileType.Directory:
                self.filesystem.delete_dir(self.at(name))
            elif kind == FileType.File:
                self.filesystem.delete_file(self.at(name))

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
