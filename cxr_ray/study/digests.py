"""Digests of image files, remembered so that an unchanged file is read only once."""

import hashlib
import os
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from pyarrow.fs import FileInfo

from cxr_ray.study.places import is_remote, place, remote_files
from cxr_ray.study.storage import Folder, key_of

# A file's times tick coarsely on some file systems: a younger file could change again unseen.
SETTLED_NS = 2 * 10**9
CHUNK = 64


def content_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def file_digests(
    paths: Sequence[str], memo: Folder, on_done: Callable[[int], None]
) -> list[str | OSError]:
    """A digest for each path, or the reason why it cannot be read."""
    known: dict[str, str] = {}
    for name in memo.names():
        known |= (memo.manifest(name) or {}).get("digests", {})
    learned: dict[str, str] = {}
    remote = remote_files(paths)

    def digest(path: str) -> str | OSError:
        try:
            stamp, changed_ns = _stamp(path, remote.get(path))
            if stamp in known:
                return known[stamp]
            settled = time.time_ns() - changed_ns > SETTLED_NS
            found = content_digest(place(path).read_bytes())
        except OSError as error:
            if is_remote(path) and not isinstance(error, FileNotFoundError):
                raise  # a failed request says nothing about the file
            return error
        if settled:
            learned[stamp] = found
        return found

    digests: list[str | OSError] = []
    chunks = [paths[start : start + CHUNK] for start in range(0, len(paths), CHUNK)]
    with ThreadPoolExecutor(32 if remote else None) as pool:
        for found in pool.map(lambda chunk: [digest(path) for path in chunk], chunks):
            digests += found
            on_done(len(found))
    if learned:
        memo.commit(f"{uuid.uuid4().hex}.json", digests=learned)
    return digests


def _stamp(path: str, remote: FileInfo | None) -> tuple[str, int]:
    """What changes whenever the file does, and when that last was."""
    if remote:
        return key_of([path, remote.size, remote.mtime_ns]), remote.mtime_ns
    stat = os.stat(path)
    # Tools that restore a file's modification time cannot restore its change time.
    return key_of([path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]), stat.st_ctime_ns
