"""One command at a time in a run folder."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from cxr_ray.study.places import is_remote, listing
from cxr_ray.study.storage import Folder

SECONDS_BETWEEN_BEATS, SECONDS_OF_A_LEASE = 2, 30


@contextmanager
def locked(folder: Folder) -> Iterator[None]:
    """Raises `Timeout` if another command is at work there."""
    if is_remote(folder.path):
        with _leased(folder / "leases"):
            yield
    else:
        folder.make()
        with FileLock(folder.at("lock")).acquire(blocking=False):
            yield


@contextmanager
def _leased(leases: Folder) -> Iterator[None]:
    """S3 has no locks. Each command keeps rewriting a file of its own, and yields to any other's.

    It writes before it looks, so of two that start together at least one sees the other.
    """
    name, ended = uuid.uuid4().hex, threading.Event()

    def beat() -> None:
        while not ended.wait(SECONDS_BETWEEN_BEATS):
            with suppress(OSError):
                leases.write(name, b"")

    leases.write(name, b"")
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        _outlast_others(leases, name)
        yield
    finally:
        ended.set()
        heart.join()
        with suppress(OSError):
            leases.delete(name)


def _outlast_others(leases: Folder, own: str) -> None:
    """A killed command's lease runs out. The times are all the server's, so no clock can differ."""
    first: dict[str, float] = {}
    while True:
        beats = {file.base_name: file.mtime_ns / 1e9 for file in listing(leases.path)}
        now = beats.pop(own, None)
        if now is None or any(first.setdefault(name, at) != at for name, at in beats.items()):
            raise Timeout(leases.path)
        if all(now - at > SECONDS_OF_A_LEASE for at in beats.values()):
            for name in beats:
                leases.delete(name)
            return
        time.sleep(1)
