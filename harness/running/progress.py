"""The progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn


class Bar:
    """Counts items, but moves by their cost, so that the time left holds for unequal ones."""

    def __init__(self, progress: Progress, title: str) -> None:
        self._progress = progress
        self._task = progress.add_task(title, total=None, done=0, count="?")
        self._done = 0

    def begin(self, count: int, cost: float) -> None:
        self._done = 0
        self._progress.reset(self._task, total=cost, done=0, count=count)

    def advance(self, count: int, cost: float) -> None:
        self._done += count
        self._progress.update(self._task, advance=cost, done=self._done)


@contextmanager
def progress_bar(title: str, unit: str, quiet: bool) -> Iterator[Bar]:
    console = Console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn(f"{{task.fields[done]}}/{{task.fields[count]}} {unit}"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=quiet or not (console.is_terminal or console.is_jupyter),
    ) as progress:
        yield Bar(progress, title)
