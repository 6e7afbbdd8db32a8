"""The store that studies share: arrays by the content of the file that they came from.

A shelf holds one kind of array under one set of settings, in shards that never change.
"""

import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from cxr_ray.errors import RunError
from cxr_ray.study.places import is_remote, listing
from cxr_ray.study.settings import cache_home
from cxr_ray.study.storage import Folder, Manifest, key_of

TRANSFERS = 16  # at a time
_MANIFESTS: dict[tuple[str, int], Manifest | None] = {}  # by path and size


class Shard:
    """Mapped when it is first needed. From S3 it is fetched once, for all of a node's processes."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self.array: np.ndarray | None = None

    def load(self) -> None:
        ((name, size),) = self._manifest["files"].items()
        near = self._folder
        if is_remote(near.path):
            home = Path(cache_home(), "fetched")
            home.mkdir(parents=True, exist_ok=True, mode=0o700)  # it will hold patients' images
            near = Folder(str(home))
            with FileLock(near.at(f"{name}.lock")):
                if near.size(name) != size:
                    near.write(name, self._folder.mapped(name))
        flat = np.frombuffer(near.mapped(name), self._manifest["dtype"])
        self.array = flat.reshape(self._manifest["shape"])


@dataclass(frozen=True)
class Rows:
    """Some of a shelf's arrays, in a given order, read only when they are indexed."""

    shards: list[Shard]
    places_N2: np.ndarray  # shard, row

    def __len__(self) -> int:
        return len(self.places_N2)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        places = [(self.shards[shard], row) for shard, row in self.places_N2[rows].tolist()]
        if unread := {shard for shard, _ in places if shard.array is None}:
            with ThreadPoolExecutor(TRANSFERS) as pool:
                list(pool.map(Shard.load, unread))
        return np.stack([shard.array[row] for shard, row in places])

    def subset(self, rows: np.ndarray) -> "Rows":
        return Rows(self.shards, self.places_N2[rows])


@dataclass(frozen=True)
class Shelf:
    folder: Folder

    @classmethod
    def of(cls, store: Folder, kind: str, *settings: Any) -> "Shelf":
        return cls(store / f"{kind}-{key_of(*settings)}")

    def put(
        self, digests: Sequence[str], arrays: np.ndarray, notes: Mapping[str, Any] | None = None
    ) -> None:
        """Add a shard. `notes` may also speak of files that gave no array."""
        name = uuid.uuid4().hex
        self.folder.write(f"{name}.bin", arrays.tobytes())
        self.folder.commit(
            f"{name}.json",
            [f"{name}.bin"],
            digests=list(digests),
            shape=arrays.shape,
            dtype=arrays.dtype.name,
            notes=notes or {},
        )

    def digests(self) -> set[str]:
        return {digest for shard in self._shards() for digest in shard["digests"]}

    def notes(self) -> dict[str, Any]:
        return {digest: note for shard in self._shards() for digest, note in shard["notes"].items()}

    def get(self, digests: Sequence[str]) -> Rows:
        wanted = set(digests)
        shards = [shard for shard in self._shards() if not wanted.isdisjoint(shard["digests"])]
        places = {
            digest: (number, row)
            for number, shard in enumerate(shards)
            for row, digest in enumerate(shard["digests"])
        }
        if absent := len(wanted - places.keys()):
            raise RunError(
                f"{self.folder.path} lacks {absent} prepared images. On a cluster, `store` must be "
                "a path that every node shares."
            )
        places_N2 = np.array([places[digest] for digest in digests]).reshape(-1, 2)
        return Rows([Shard(self.folder, shard) for shard in shards], places_N2)

    def _shards(self) -> list[Manifest]:
        """The whole ones, from one listing. A process reads each manifest once."""
        sizes = {file.base_name: file.size for file in listing(self.folder.path)}
        keys = {n: (self.folder.at(n), sizes[n]) for n in sorted(sizes) if n.endswith(".json")}
        unread = [name for name, key in keys.items() if not _MANIFESTS.get(key)]
        with ThreadPoolExecutor(TRANSFERS) as pool:
            for name, manifest in zip(unread, pool.map(self.folder.manifest, unread), strict=True):
                _MANIFESTS[keys[name]] = manifest
        manifests = filter(None, (_MANIFESTS[key] for key in keys.values()))
        return [shard for shard in manifests if shard["files"].items() <= sizes.items()]
