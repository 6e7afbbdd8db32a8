"""Progress bars, notes and tables in the terminal. Users' text is never read as markup."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import pandas as pd
from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

SECONDS_BETWEEN_LINES = 30  # when the output is a file, in which a bar cannot be redrawn
SPEED_WINDOW_SECONDS = 3600
FILE_WIDTH = 160
logger = logging.getLogger(__name__)


class ProgressBar:
    def __init__(self, display: progress.Progress) -> None:
        self._display = display
        self._task = display.tasks[0]
        self._last_line = time.monotonic()

    def set(self, completed: float) -> None:
        self.advance(completed - self._task.completed)

    def advance(self, amount: float = 1) -> None:
        task = self._task
        self._display.advance(task.id, amount)
        if self._display.disable and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            left = f", about {_duration(task.time_remaining)} left" if task.time_remaining else ""
            self._display.console.print(f"{task.description}: {task.percentage:.0f}%{left}")


class Terminal:
    """Results go to standard output. Progress goes to standard error and to the log."""

    def __init__(self, quiet: bool = False) -> None:
        self._out = Console(quiet=quiet, markup=False, emoji=False, highlight=False)
        self._err = Console(quiet=quiet, markup=False, emoji=False, highlight=False, stderr=True)
        if not self._out.is_terminal:
            self._out.width = FILE_WIDTH
        self.started = time.time()
        self.seconds_by_stage: dict[str, float] = {}
        self._named_devices: set[str] = set()

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """The time of a stage within another counts only for the inner one."""
        seconds = self.seconds_by_stage
        started = time.monotonic()
        counted_before = sum(seconds.values())
        try:
            yield
        finally:
            in_inner_stages = sum(seconds.values()) - counted_before
            seconds[stage] = seconds.get(stage, 0) + time.monotonic() - started - in_inner_stages

    def note(self, line: str) -> None:
        logger.info("%s", line)
        self._err.print(line, soft_wrap=True)

    def note_device(self, work: str, hardware: str) -> None:
        """Say, only once, which device and precision some work uses."""
        line = f"{work} device: {hardware}"
        if line not in self._named_devices:
            self._named_devices.add(line)
            self.note(line)

    @contextmanager
    def progress(self, title: str, total: float, completed: float = 0) -> Iterator[ProgressBar]:
        columns = (
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
        )
        display = progress.Progress(
            *("{task.description}", *columns, "left"),
            console=self._err,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=SPEED_WINDOW_SECONDS,
            disable=not self._err.is_interactive,
        )
        display.add_task(title, total=total, completed=completed)  # type: ignore[arg-type]
        started = time.monotonic()
        with display, self.timed(title):
            yield ProgressBar(display)
        self.note(f"{title}: done in {_duration(time.monotonic() - started)}")

    def print(self, *lines: str, style: str | None = None) -> None:
        """Empty lines are skipped."""
        for line in filter(None, lines):
            self._out.print(line, style=style, soft_wrap=True)

    def print_table(self, corner: str, cells: pd.DataFrame) -> None:
        columns = (Column(str(name), justify="right", overflow="fold") for name in cells.columns)
        table = Table(Column(corner, overflow="fold"), *columns, box=box.SIMPLE_HEAD)
        for row in cells.itertuples():
            table.add_row(*row)
        self._out.print(table)


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
