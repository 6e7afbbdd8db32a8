"""The store that studies share: arrays by the content of the file that they came from.

A shelf holds one kind of array under one set of settings, in shards that never change.
"""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cxr_ray.errors import RunError
from cxr_ray.study.storage import Folder, Manifest, key_of


@dataclass(frozen=True)
class Rows:
    """Some of a shelf's arrays, in a given order, read only when they are indexed."""

    shards: list[np.ndarray]
    places_N2: np.ndarray  # shard, row

    def __len__(self) -> int:
        return len(self.places_N2)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.stack([self.shards[shard][row] for shard, row in self.places_N2[rows].tolist()])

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
        arrays = [
            np.frombuffer(self.folder.mapped(file), shard["dtype"]).reshape(shard["shape"])
            for shard in shards
            for file in shard["files"]
        ]
        return Rows(arrays, np.array([places[digest] for digest in digests]).reshape(-1, 2))

    def _shards(self) -> list[Manifest]:
        names = [name for name in self.folder.names() if name.endswith(".json")]
        return [shard for name in names if (shard := self.folder.committed(name))]
