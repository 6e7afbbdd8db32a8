"""A lock on a folder, so that only one command at a time works there."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout

from cxr_ray.storage.folder import Folder
from cxr_ray.storage.paths import is_remote, list_folder

SECONDS_BETWEEN_RENEWALS = 2
LEASE_SECONDS = 30


def lock_folder(folder: Folder) -> AbstractContextManager[object]:
    """Raises `filelock.Timeout` if another command holds the lock."""
    if is_remote(folder.path):
        return _hold_lease(folder / "leases")
    folder.create()
    return FileLock(folder.path_of("lock"), blocking=False)


@contextmanager
def _hold_lease(leases: Folder) -> Iterator[None]:
    """S3 has no locks, so each command keeps rewriting a file of its own, called its lease.

    A command writes its lease before it looks for others. So if two commands start together, at
    least one of them sees the other.
    """
    name = uuid.uuid4().hex
    finished = threading.Event()

    def keep_renewing() -> None:
        while not finished.wait(SECONDS_BETWEEN_RENEWALS):
            with suppress(OSError):
                leases.write(name, b"")

    leases.write(name, b"")
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        _wait_for_other_leases_to_expire(leases, name)
        yield
    finally:
        finished.set()
        renewer.join()
        with suppress(OSError):
            leases.delete(name)


def _wait_for_other_leases_to_expire(leases: Folder, own_name: str) -> None:
    """Wait out the leases of killed commands. Raises `Timeout` if another lease is renewed.

    All the times come from the S3 server, so the machines' clocks need not agree.
    """
    first_seen: dict[str, float] = {}
    while True:
        renewed = {file.base_name: file.mtime_ns / 1e9 for file in list_folder(leases.path)}
        now = renewed.pop(own_name, None)
        first_seen = renewed | first_seen
        if now is None or any(renewed[name] != first_seen[name] for name in renewed):
            raise Timeout(leases.path)
        if all(now - moment > LEASE_SECONDS for moment in renewed.values()):
            for name in renewed:
                leases.delete(name)
            return
        time.sleep(1)
