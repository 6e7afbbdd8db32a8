"""How far a command is, kept in the run folder so that `cxr-ray status` can read it."""

import os
import socket
import time
from contextlib import suppress
from typing import Any

import psutil

from cxr_ray.storage.folder import Folder, Manifest
from cxr_ray.study.layout import PROGRESS

SECONDS_BETWEEN_WRITES = 2


class ProgressFile:
    """It exists from a command's first work on, and stays only if that command does not finish."""

    def __init__(self, root: Folder) -> None:
        self._root = root
        self._values: dict[str, Any] = {
            "host": socket.gethostname(),
            "process": os.getpid(),
            "process_started": psutil.Process().create_time(),
        }

    def update(self, stage: str, share_done: float, seconds_left: float | None) -> None:
        is_due = time.time() - self._values.get("written", 0) >= SECONDS_BETWEEN_WRITES
        if is_due or stage != self._values["stage"]:
            self._write(stage=stage, share_done=share_done, seconds_left=seconds_left)

    def fail(self, error: BaseException) -> None:
        # Ray turns the SIGTERM of `ray job stop`, Slurm or Kubernetes into SystemExit.
        was_stopped = isinstance(error, KeyboardInterrupt | SystemExit)
        self._write(ending="was interrupted" if was_stopped else "failed")

    def remove(self) -> None:
        self._root.delete(PROGRESS)

    def _write(self, **values: Any) -> None:
        self._values |= {"stage": "Starting", **self._values, **values, "written": time.time()}
        with suppress(OSError):  # The work itself will report a full disk.
            self._root.write_manifest(PROGRESS, {}, **self._values)


def is_alive(progress: Manifest) -> bool | None:
    """Whether the command that wrote this is still running, or None if it is on another machine."""
    if progress["host"] != socket.gethostname():
        return None
    try:
        process = psutil.Process(progress["process"])
        is_same = abs(process.create_time() - progress["process_started"]) < 2
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
