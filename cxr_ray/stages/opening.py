"""Taking a run folder and a cluster for one command, and recording where its time went."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import pyarrow as pa

from cxr_ray.cluster.cluster import Cluster
from cxr_ray.cluster.path_check import SharedPaths
from cxr_ray.report.terminal import Terminal
from cxr_ray.study.folder import STATE, RunFolder, claim
from cxr_ray.study.places import Named
from cxr_ray.study.settings import Study
from cxr_ray.study.storage import Folder, csv_bytes

TIMINGS = "timings.csv"


@contextmanager
def opened(
    study: Study,
    out: Named,
    address: str | None,
    update: bool,
    terminal: Terminal,
    model: str | None = None,
) -> Iterator[tuple[RunFolder, Cluster]]:
    to_read = {f"sources.{name}.path": source.path for name, source in study.sources.items()}
    to_read |= {"the model": model} if model else {}
    with claim(out) as files:
        folder = RunFolder(files, update)
        to_write = {"--out": files.at(STATE), "store": study.store}
        paths = SharedPaths(to_read, to_write)
        try:
            with Cluster(address, study.resources, terminal, paths) as cluster:
                yield folder, cluster
        finally:
            if folder.worked:
                with suppress(OSError):  # which would hide the error that ended the command
                    _add_timings(files, terminal)


def _add_timings(files: Folder, terminal: Terminal) -> None:
    whole = time.time() - terminal.started
    spent = terminal.spent | {"Other": whole - sum(terminal.spent.values())}
    started = datetime.fromtimestamp(terminal.started, UTC).isoformat(timespec="seconds")
    rows = [{"started": started, "stage": n, "seconds": round(s, 2)} for n, s in spent.items()]
    text = csv_bytes(pa.Table.from_pylist(rows))
    if files.size(TIMINGS):
        text = files.read(TIMINGS) + text.partition(b"\n")[2]
    files.write(TIMINGS, text)
