"""A folder on a disk or in S3, and manifests that tell finished work from interrupted work.

Any piece of work first writes its files, and then a manifest: a JSON file that lists them with
their sizes and checksums. Files that no manifest lists, or that differ from it, are not used.
"""

import json
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow.fs import FileType

from cxr_ray.errors import InputError
from cxr_ray.storage.hashing import hash_bytes
from cxr_ray.storage.paths import (
    RAY_WORKING_DIR,
    file_info,
    is_remote,
    list_folder,
    split_filesystem,
)

FORMAT_VERSION = 4
Manifest = dict[str, Any]


@dataclass(frozen=True)
class Folder:
    path: str  # absolute, or below s3://

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.path_of(name))

    def path_of(self, name: str) -> str:
        return f"{self.path}/{name}"

    def names(self) -> list[str]:
        return sorted(file.base_name for file in list_folder(self.path))

    def size(self, name: str) -> int | None:
        """None if there is no such file."""
        return file_info(self.path_of(name)).size

    def create(self) -> None:
        if RAY_WORKING_DIR in self.path:
            raise InputError(
                f"Ray deletes {self.path} with the job. In a job, give a path on a shared mount or "
                "below s3://, and not a relative one."
            )
        if not is_remote(self.path):  # S3 has no folders.
            os.makedirs(self.path, exist_ok=True)

    def create_private(self) -> None:
        """Create a folder for patients' data, which only its owner can open.

        Where the setgid bit or a default ACL shares new folders with a group, that group keeps its
        access. A folder that already holds files stays as its owner has set it up.
        """
        self.create()
        if is_remote(self.path) or self.names():
            return
        # A new folder inherits the bit or the ACL from its parent.
        mode = os.stat(self.path).st_mode
        is_for_a_group = bool(mode & stat.S_ISGID)
        with suppress(AttributeError, OSError):  # Only Linux has such ACLs, and not on every disk.
            is_for_a_group |= "system.posix_acl_default" in os.listxattr(self.path)
        with suppress(PermissionError):  # It is someone else's, or the disk has no permissions.
            os.chmod(self.path, mode & ~(0o007 if is_for_a_group else 0o077))

    def read_buffer(self, name: str) -> pa.Buffer:
        """A local file is memory-mapped, so that all the processes of a node share one copy."""
        filesystem, path = split_filesystem(self.path_of(name))
        with filesystem.open_input_file(path) as file:
            return file.read_buffer()

    def read(self, name: str) -> bytes:
        return self.read_buffer(name).to_pybytes()

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        filesystem, path = split_filesystem(self.path_of(name))
        try:
            Folder(os.path.dirname(self.path_of(name))).create()
            if not is_remote(self.path):
                self.delete(name)  # Writing into the old file would harm a process that maps it.
            with filesystem.open_output_stream(path, compression=None) as file:
                file.write(data)
        except OSError as error:
            if not error.errno:
                raise
            raise OSError(error.errno, os.strerror(error.errno), self.path_of(name)) from error

    def append(self, name: str, data: bytes) -> None:
        if is_remote(self.path):  # S3 can only write whole files.
            self.write(name, (self.read(name) if self.size(name) else b"") + data)
        else:
            with open(self.path_of(name), "ab") as file:
                file.write(data)

    def move(self, name: str, destination: "Folder") -> None:
        """Move a file to the same name in another folder of the same file system."""
        Folder(os.path.dirname(destination.path_of(name))).create()
        filesystem, path = split_filesystem(self.path_of(name))
        filesystem.move(path, split_filesystem(destination.path_of(name))[1])

    def delete(self, name: str) -> None:
        filesystem, path = split_filesystem(self.path_of(name))
        file_type = filesystem.get_file_info(path).type
        with suppress(FileNotFoundError):
            if file_type == FileType.Directory:
                filesystem.delete_dir(path)
            elif file_type == FileType.File:
                filesystem.delete_file(path)

    def commit(self, name: str, files: Mapping[str, bytes], /, **details: Any) -> Manifest:
        """Write the files, and then the manifest `name`, which also holds the `details`."""
        for file, data in files.items():
            self.write(file, data)
        return self.write_manifest(name, files, **details)

    def write_manifest(self, name: str, files: Mapping[str, bytes], /, **details: Any) -> Manifest:
        manifest = details | {
            "format": FORMAT_VERSION,
            "files": {file: len(data) for file, data in files.items()},
            "checksums": {file: hash_bytes(data) for file, data in files.items()},
        }
        self.write(name, json.dumps(manifest).encode())
        return manifest

    def read_manifest(self, name: str) -> Manifest | None:
        """None if the file is absent or damaged, or is not a manifest."""
        try:
            manifest: Manifest = json.loads(self.read(name))
            is_newer = manifest["format"] > FORMAT_VERSION
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            return None
        if is_newer:
            raise InputError(f"{self.path_of(name)} was written by a newer cxr-ray; upgrade it")
        return manifest

    def is_intact(self, file: str, manifest: Manifest) -> bool:
        """Whether a file matches the manifest. Manifests before format 4 list only its size."""
        if self.size(file) != manifest["files"][file]:
            return False
        checksum = manifest.get("checksums", {}).get(file)
        return checksum is None or checksum == hash_bytes(self.read_buffer(file))

    def verified_manifest(self, name: str) -> Manifest | None:
        """The manifest, if all its files are intact."""
        manifest = self.read_manifest(name)
        if manifest and all(self.is_intact(file, manifest) for file in manifest["files"]):
            return manifest
        return None
