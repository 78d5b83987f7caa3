"""Progress on standard error: a bar on a terminal, and elsewhere a line now and then."""

import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

_BAR_SECONDS = 0.25
_LINE_SECONDS = 10  # or a tenth of the time so far, so that a long job's log stays short


class Tell(Protocol):
    """Hears how far a stage has got. `status` is called only when its text is to be shown."""

    def __call__(self, stage: str, done: int, total: int, status: Callable[[], str] = str) -> None:
        """Take note."""


def silent(stage: str, done: int, total: int, status: Callable[[], str] = str) -> None:
    """Show nothing."""


@contextmanager
def progress_bar(show: bool | None) -> Iterator[Tell]:
    """Yield a function that shows progress. With `show=None`, it does so on a terminal alone."""
    if not (sys.stderr.isatty() if show is None else show):
        yield silent
    elif sys.stderr.isatty() or "ipykernel" in sys.modules:
        with _bar() as tell:
            yield tell
    else:
        yield _lines()


def _lines() -> Tell:
    began = time.monotonic()
    due, shown = began + _LINE_SECONDS, ""

    def tell(stage: str, done: int, total: int, status: Callable[[], str] = str) -> None:
        nonlocal due, shown
        line = f"{stage}: {done:,}/{total:,}"
        if ((now := time.monotonic()) >= due or done == total > 1) and line != shown:
            due, shown = now + max(_LINE_SECONDS, (now - began) / 10), line
            print(
                f"{line} in {now - began:.0f} s  {status()}".rstrip(), file=sys.stderr, flush=True
            )

    return tell


@contextmanager
def _bar() -> Iterator[Tell]:
    state = random.getstate()  # importing Rich draws from the global generator
    from rich import progress
    from rich.console import Console

    random.setstate(state)
    name, note = (
        progress.TextColumn(text, markup=False)
        for text in ("{task.description}", "{task.fields[status]}")
    )
    middle = progress.BarColumn(20), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    console, tasks, due = Console(stderr=True), {}, -math.inf
    with progress.Progress(name, *middle, note, console=console, refresh_per_second=4) as bar:

        def tell(stage: str, done: int, total: int, status: Callable[[], str] = str) -> None:
            nonlocal due
            if stage not in tasks:
                tasks[stage] = bar.add_task(stage, status="")
            bar.update(tasks[stage], completed=done, total=total)
            if time.monotonic() >= due or done == total:
                due = time.monotonic() + _BAR_SECONDS
                bar.update(tasks[stage], status=status())

        yield tell
