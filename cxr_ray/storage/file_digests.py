"""Digests of image files. They are remembered, so that an unchanged file is read only once."""

import os
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from pyarrow.fs import FileInfo

from cxr_ray.storage.folder import Folder
from cxr_ray.storage.hashing import hash_bytes, hash_values
from cxr_ray.storage.paths import as_path, is_remote, list_remote_files

# The digest of a file that changed more recently is not remembered. Some file systems have coarse
# timestamps, so the file could change again and keep its timestamp.
MIN_AGE_NS = 2 * 10**9
FILES_PER_TASK = 64
THREADS_FOR_S3 = 32


def file_digests(
    paths: Sequence[str], memo: Folder, on_progress: Callable[[int], None] = lambda count: None
) -> list[str | OSError]:
    """For each path, the digest of its content or the error that keeps it from being read."""
    remembered: dict[str, str] = {}
    for name in memo.names():
        remembered |= (memo.read_manifest(name) or {}).get("digests", {})
    to_remember: dict[str, str] = {}
    remote_files = list_remote_files(paths)

    def digest_of(path: str) -> str | OSError:
        try:
            version, changed_ns = _file_version(path, remote_files.get(path))
            if version in remembered:
                return remembered[version]
            is_old_enough = time.time_ns() - changed_ns > MIN_AGE_NS
            digest = hash_bytes(as_path(path).read_bytes())
        except OSError as error:
            if is_remote(path) and not isinstance(error, FileNotFoundError):
                raise  # A failed request says nothing about the file.
            return error
        if is_old_enough:
            to_remember[version] = digest
        return digest

    digests: list[str | OSError] = []
    tasks = [
        paths[start : start + FILES_PER_TASK] for start in range(0, len(paths), FILES_PER_TASK)
    ]
    with ThreadPoolExecutor(THREADS_FOR_S3 if remote_files else None) as pool:
        for results in pool.map(lambda task: list(map(digest_of, task)), tasks):
            digests += results
            on_progress(len(results))
    if to_remember:
        memo.commit(f"{uuid.uuid4().hex}.json", {}, digests=to_remember)
    return digests


def _file_version(path: str, remote: FileInfo | None) -> tuple[str, int]:
    """A key that changes whenever the file does, and the time of the last change."""
    if remote:
        return hash_values([path, remote.size, remote.mtime_ns]), remote.mtime_ns
    stat = os.stat(path)
    # Tools that restore a file's modification time cannot restore its change time.
    return hash_values([path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]), stat.st_ctime_ns
