"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Tell = Callable[[str, int, int], None]
"""`tell(stage, done, total)`."""


def silent(stage: str, done: int, total: int) -> None:
    """Show nothing."""


@contextmanager
def progress_bar(show: bool | None) -> Iterator[Tell]:
    """Yield a function that moves the bar. With `show=None`, it shows on a terminal alone."""
    console = Console(stderr=True)
    if not (console.is_terminal if show is None else show):
        yield silent
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, TimeRemainingColumn(), console=console, refresh_per_second=4) as bar:
        tasks = {}

        def tell(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bar.add_task(stage)
            bar.update(tasks[stage], completed=done, total=total)

        yield tell
