"""Progress with the time left, and tables. Users' text is never read as markup."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import pandas as pd
from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from cxr_ray.report.tables import mean_note, metric_table
from cxr_ray.report.verdict import Verdict

SECONDS_BETWEEN_LINES = 30  # in a log, where a bar cannot be redrawn
SPEED_WINDOW = 3600
LOG_WIDTH = 160


class Bar:
    def __init__(self, bars: progress.Progress) -> None:
        self._bars, self._task = bars, bars.tasks[0]
        self._logged = time.monotonic()

    def reach(self, completed: float) -> None:
        self.advance(completed - self._task.completed)

    def advance(self, amount: float) -> None:
        self._bars.advance(self._task.id, amount)
        if self._bars.disable and time.monotonic() - self._logged > SECONDS_BETWEEN_LINES:
            self._logged, task = time.monotonic(), self._task
            left = f", about {_clock(task.time_remaining)} left" if task.time_remaining else ""
            self._bars.console.print(f"{task.description}: {task.percentage:.0f}%{left}")


class Terminal:
    """Results go to standard output, and progress to standard error."""

    def __init__(self, quiet: bool = False) -> None:
        self._out, self._err = (
            Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False)
            for stderr in (False, True)
        )
        if not self._out.is_terminal:
            self._out.width = LOG_WIDTH
        self.started = time.time()
        self.spent: dict[str, float] = {}  # seconds by stage
        self._named_devices: set[str] = set()

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """A stage within another counts only for itself."""
        started, before = time.monotonic(), sum(self.spent.values())
        try:
            yield
        finally:
            own = time.monotonic() - started - (sum(self.spent.values()) - before)
            self.spent[stage] = self.spent.get(stage, 0) + own

    def note(self, line: str) -> None:
        self._err.print(line, soft_wrap=True)

    def device(self, work: str, hardware: str) -> None:
        """Say, once, which device and precision some work uses."""
        line = f"{work} device: {hardware}"
        if line not in self._named_devices:
            self._named_devices.add(line)
            self.note(line)

    @contextmanager
    def bar(self, title: str, total: float, completed: float = 0) -> Iterator[Bar]:
        bars = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            "left",
            console=self._err,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=SPEED_WINDOW,
            disable=not self._err.is_interactive,
        )
        bars.add_task(title, total=total, completed=completed)  # type: ignore[arg-type]
        started = time.monotonic()
        with bars, self.timed(title):
            yield Bar(bars)
        self._err.print(f"{title}: done in {_clock(time.monotonic() - started)}")

    def say(self, *lines: str) -> None:
        for line in filter(None, lines):
            self._out.print(line, soft_wrap=True)

    def table(self, corner: str, cells: pd.DataFrame) -> None:
        columns = (Column(str(name), justify="right", overflow="fold") for name in cells.columns)
        table = Table(Column(corner, overflow="fold"), *columns, box=box.SIMPLE_HEAD)
        for name, *values in cells.itertuples():
            table.add_row(name, *values)
        self._out.print(table)

    def results(self, metrics: pd.DataFrame, verdict: Verdict) -> None:
        if not metrics.empty:
            self.table("Class", metric_table(metrics, "auroc"))
            self.say(mean_note(metrics, "auroc"))
        self._out.print(
            verdict.headline, style="bold red" if verdict.alarming else "bold", soft_wrap=True
        )
        self.say(*(f"- {point}" for point in verdict.points))


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
