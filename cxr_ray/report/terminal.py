"""Progress bars, notes and tables in the terminal. Users' text is never read as markup."""

import html
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

import pandas as pd
from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

SECONDS_BETWEEN_LINES = 30
SPEED_WINDOW_SECONDS = 3600
FILE_WIDTH = 160
SECONDS_BETWEEN_NOTEBOOK_UPDATES = 0.5
ProgressListener = Callable[[str, float, float | None], None]  # stage, share done, seconds left
logger = logging.getLogger(__name__)


class ProgressBar:
    def __init__(self, display: progress.Progress, listeners: list[ProgressListener]) -> None:
        self._display = display
        self._listeners = listeners
        self._task = display.tasks[0]
        self.advance(0)

    def set(self, completed: float) -> None:
        self.advance(completed - self._task.completed)

    def advance(self, amount: float = 1) -> None:
        task = self._task
        self._display.advance(task.id, amount)
        for listener in self._listeners:
            listener(task.description, task.percentage / 100, task.time_remaining)


class _OccasionalLines:
    """For a file, in which a bar cannot be redrawn."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._last_line = time.monotonic()

    def __call__(self, stage: str, share_done: float, seconds_left: float | None) -> None:
        if time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self._console.print(_progress_text(stage, share_done, seconds_left))


class _NotebookBar:
    """Rich's own bar would need ipywidgets there."""

    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/html": ""}, raw=True, display_id=True)
        self._last_update = 0.0

    def __call__(self, stage: str, share_done: float, seconds_left: float | None) -> None:
        if time.monotonic() - self._last_update > SECONDS_BETWEEN_NOTEBOOK_UPDATES:
            self._last_update = time.monotonic()
            text = html.escape(_progress_text(stage, share_done, seconds_left))
            self.show(f'<progress value="{share_done:.3f}"></progress> {text}')

    def show(self, content: str) -> None:
        self._handle.update({"text/html": content}, raw=True)


class Terminal:
    """Results go to standard output. Progress goes to standard error and to the log."""

    def __init__(self, quiet: bool = False) -> None:
        self._is_notebook = not quiet and Console().is_jupyter
        console = partial(
            Console, quiet=quiet, markup=False, emoji=False, highlight=False, force_jupyter=False
        )
        self._out = console()
        self._err = console(stderr=not self._is_notebook)  # A notebook shows that stream in red.
        self.listeners: list[ProgressListener] = []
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
            disable=self._is_notebook or not self._err.is_interactive,
        )
        display.add_task(title, total=total, completed=completed)  # type: ignore[arg-type]
        started = time.monotonic()
        listeners = list(self.listeners)
        if notebook_bar := _NotebookBar() if self._is_notebook else None:
            listeners.append(notebook_bar)
        elif display.disable:
            listeners.append(_OccasionalLines(self._err))
        with display, self.timed(title):
            yield ProgressBar(display, listeners)
        if notebook_bar:
            notebook_bar.show("")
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


def _progress_text(stage: str, share_done: float, seconds_left: float | None) -> str:
    left = f", about {_duration(seconds_left)} left" if seconds_left else ""
    return f"{stage}: {share_done:.0%}{left}"


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
