"""A progress bar on standard error."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Tell = Callable[[str, int, int], None]
"""`tell(stage, done, total)`."""


def silent(stage: str, done: int, total: int) -> None:
    """Show nothing."""


@contextmanager
def progress_bar(show: bool | None) -> Iterator[Tell]:
    """Yield a function that moves the bar. With `show=None`, it shows on a terminal alone."""
    if not (sys.stderr.isatty() if show is None else show):
        yield silent
        return
    state = random.getstate()  # importing Rich draws from the global generator
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TextColumn,
        TimeRemainingColumn,
    )

    random.setstate(state)
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, TimeRemainingColumn(), console=console, refresh_per_second=4) as bar:
        tasks = {}

        def tell(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bar.add_task(stage)
            bar.update(tasks[stage], completed=done, total=total)

        yield tell
