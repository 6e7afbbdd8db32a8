"""A cache of equally shaped arrays, one for each image file, found by the file's digest.

Workers add to it at the same time, so each writes shards of its own. A shard is the stacked arrays
of a batch, with a manifest that lists their digests. It never changes afterwards.
"""

import os
import uuid
from collections.abc import Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from cxr_ray.errors import RunError
from cxr_ray.storage.folder import Folder, Manifest
from cxr_ray.storage.paths import is_remote, list_folder

TRANSFER_THREADS = 16
_manifests_read: dict[tuple[str, int, int], Manifest | None] = {}  # by path, size and time
_fetched_by_this_process: set[str] = set()  # These shards are not checksummed again at every use.


def cache_home() -> str:
    return str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cxr-ray")


class Shard:
    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder = folder
        self._manifest = manifest
        self.array: np.ndarray | None = None

    def load(self) -> None:
        """Memory-map the shard. From S3, it is downloaded once for all the processes of a node."""
        (name,) = self._manifest["files"]
        local = self._folder
        if is_remote(local.path):
            local = Folder(f"{cache_home()}/fetched")
            local.create_private()
            with FileLock(local.path_of(f"{name}.lock")):
                is_verified = name in _fetched_by_this_process and local.size(name)
                if not (is_verified or local.is_intact(name, self._manifest)):
                    local.write(name, self._folder.read_buffer(name))
            _fetched_by_this_process.add(name)
        values = np.frombuffer(local.read_buffer(name), self._manifest["dtype"])
        self.array = values.reshape(self._manifest["shape"])


@dataclass(frozen=True)
class CachedArrays:
    """Arrays of a cache in a given order. They are read only when they are indexed."""

    shards: list[Shard]
    positions_N2: np.ndarray  # each array's shard, and its row in that shard

    def __len__(self) -> int:
        return len(self.positions_N2)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> np.ndarray:
        positions = [(self.shards[shard], row) for shard, row in self.positions_N2[rows].tolist()]
        if unloaded := {shard for shard, _ in positions if shard.array is None}:
            with ThreadPoolExecutor(TRANSFER_THREADS) as pool:
                list(pool.map(Shard.load, unloaded))
        return np.stack([shard.array[row] for shard, row in positions])

    def subset(self, rows: np.ndarray) -> "CachedArrays":
        return CachedArrays(self.shards, self.positions_N2[rows])


@dataclass(frozen=True)
class ArrayCache:
    folder: Folder

    def put(self, arrays: Mapping[str, np.ndarray], notes: Mapping[str, Any] = {}) -> None:
        """Add arrays, keyed by digest, as one shard. `notes` maps digests to any JSON values."""
        if arrays:
            stacked = np.stack(list(arrays.values()))
            name = uuid.uuid4().hex
            layout = {"digests": list(arrays), "shape": stacked.shape, "dtype": stacked.dtype.name}
            files = {f"{name}.bin": stacked.tobytes()}
            self.folder.commit(f"{name}.json", files, notes=notes, **layout)

    def digests(self) -> set[str]:
        return {digest for shard in self._manifests() for digest in shard["digests"]}

    def notes(self) -> dict[str, Any]:
        return {key: note for shard in self._manifests() for key, note in shard["notes"].items()}

    def get(self, digests: Sequence[str]) -> CachedArrays:
        manifests = self._manifests(having=set(digests))
        positions: dict[str, tuple[int, int]] = {}
        for number, manifest in enumerate(manifests):
            positions |= {digest: (number, row) for row, digest in enumerate(manifest["digests"])}
        if missing := set(digests) - positions.keys():
            raise RunError(
                f"{self.folder.path} lacks {len(missing)} prepared images. On a cluster, `store` "
                "must be a path that every node shares."
            )
        positions_N2 = np.array([positions[digest] for digest in digests]).reshape(-1, 2)
        return CachedArrays([Shard(self.folder, manifest) for manifest in manifests], positions_N2)

    def remove_damaged(self, digests: Set[str], verified: set[str]) -> None:
        """Delete the shards of these digests that fail their checksums, so that they are remade.

        Shards that are named in `verified` are skipped, and the others are added to it.
        """

        def verify(manifest: Manifest) -> None:
            (name,) = manifest["files"]
            if name not in verified and not self.folder.is_intact(name, manifest):
                self.folder.delete(name)
            verified.add(name)

        with ThreadPoolExecutor(TRANSFER_THREADS) as pool:
            list(pool.map(verify, self._manifests(having=digests)))

    def _manifests(self, having: Set[str] | None = None) -> list[Manifest]:
        """The manifests of the complete shards, or of those that hold a digest in `having`.

        A process reads each manifest only once.
        """
        files = {file.base_name: file for file in list_folder(self.folder.path) if file.is_file}
        sizes = {name: file.size for name, file in files.items()}
        names = [name for name in sorted(files) if name.endswith(".json")]
        keys = {name: (files[name].path, sizes[name], files[name].mtime_ns) for name in names}
        unread = [name for name in names if not _manifests_read.get(keys[name])]
        with ThreadPoolExecutor(TRANSFER_THREADS) as pool:
            manifests = pool.map(self.folder.read_manifest, unread)
            _manifests_read.update(zip(map(keys.__getitem__, unread), manifests, strict=True))
        return [
            manifest
            for manifest in map(_manifests_read.get, keys.values())
            if manifest and manifest["files"].items() <= sizes.items()
            if having is None or not having.isdisjoint(manifest["digests"])
        ]
