"""The start and the end of a command: its run folder, its cluster, its log and its timings."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import pandas as pd

from cxr_ray import __version__
from cxr_ray.cluster.cluster import Cluster
from cxr_ray.cluster.path_check import SharedPaths
from cxr_ray.errors import InputError
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.runner import Context
from cxr_ray.stages.tracking import require_tracker
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.tables import to_csv
from cxr_ray.study.layout import LOG, STATE, TIMINGS
from cxr_ray.study.progress_file import ProgressFile
from cxr_ray.study.run_folder import RunFolder
from cxr_ray.study.settings import Study

logger = logging.getLogger("cxr_ray")


@contextmanager
def study_session(
    study: Study,
    weights: bytes | None,
    folder: RunFolder,
    address: str | None,
    terminal: Terminal,
    other_inputs: Mapping[str, str] = {},
) -> Iterator[Context]:
    """Yield the stages' context, and publish their results if they all succeed."""
    readable = {
        f"sources.{name}.{setting}": path
        for name, source in study.sources.items()
        for setting, path in source.paths().items()
    }
    writable = {"--out": folder.root.path_of(STATE), "store": study.store}
    paths = SharedPaths({**readable, **other_inputs}, writable)
    require_tracker(study)
    with _writing_log(folder), _writing_progress(folder, terminal):
        try:
            with Cluster(address, study.resources, terminal, paths) as cluster:
                yield Context(study, weights, folder, cluster, terminal)
            folder.publish()
        finally:
            if folder.has_worked:
                with suppress(OSError):  # It would hide the error that ended the command.
                    _append_timings(folder.root, terminal)


@contextmanager
def _writing_progress(folder: RunFolder, terminal: Terminal) -> Iterator[None]:
    """Like the log, it is written only once there is work, so an idle command changes no file."""
    file = ProgressFile(folder.root)

    def on_progress(stage: str, share_done: float, seconds_left: float | None) -> None:
        if folder.has_worked or not folder.had_results:
            file.update(stage, share_done, seconds_left)

    terminal.listeners.append(on_progress)
    try:
        yield
    except BaseException as error:
        if folder.has_worked:
            file.fail(error)
        else:
            file.remove()
        raise
    else:
        file.remove()
    finally:
        terminal.listeners.remove(on_progress)


class _LogFile(logging.Handler):
    """Holds its lines back until there is work or a failure, so an idle command changes no file."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self._folder = folder
        self._unwritten = ""

    def emit(self, record: logging.LogRecord) -> None:
        self._unwritten += self.format(record) + "\n"
        if self._folder.has_worked or record.levelno >= logging.ERROR:
            with suppress(OSError):  # A full disk must not hide the error that it caused.
                self._folder.root.append(LOG, self._unwritten.encode(errors="replace"))
                self._unwritten = ""


@contextmanager
def _writing_log(folder: RunFolder) -> Iterator[None]:
    handler = _LogFile(folder)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # The terminal has shown these lines already.
    logger.addHandler(handler)
    try:
        logger.info("cxr-ray %s started.", __version__)
        yield
        logger.info("The command has finished.")
    except BaseException as error:
        logger.exception("The command has failed.")
        if not isinstance(error, InputError):
            error.add_note(f"The details are in {folder.root.path_of(LOG)}")
        raise
    finally:
        logger.removeHandler(handler)


def _append_timings(root: Folder, terminal: Terminal) -> None:
    seconds = pd.Series(terminal.seconds_by_stage, name="seconds").rename_axis("stage")
    seconds["Other"] = time.time() - terminal.started - seconds.sum()
    table = seconds.round(2).reset_index()
    table.insert(
        0, "started", datetime.fromtimestamp(terminal.started, UTC).isoformat(timespec="seconds")
    )
    header, rows = to_csv(table).split(b"\n", 1)
    root.append(TIMINGS, rows if root.size(TIMINGS) else header + b"\n" + rows)
