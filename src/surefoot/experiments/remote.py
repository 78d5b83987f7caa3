"""A job in a worker that Surefoot did not start: another machine's, or a fork of the caller."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from surefoot.core.errors import SurefootError
from surefoot.core.progress import Tell, silent
from surefoot.core.runtime import share_gpu
from surefoot.experiments.mirror import Changes, Mirror, apply
from surefoot.experiments.provenance import own_source
from surefoot.experiments.trials import Job
from surefoot.experiments.work import registrations, work
from surefoot.experiments.workers import Workers

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0  # seconds between copies of a run in training


@dataclass(frozen=True)
class Caller:
    """The process that runs the sweep."""

    token: Path | None = None  # a file in its store: whoever sees it can work there
    source: str = field(default_factory=own_source)
    pid: int = field(default_factory=os.getpid)
    command: list[str] = field(default_factory=lambda: sys.orig_argv)


def work_elsewhere(
    job: Job, files: Changes, caller: Caller, send: Callable[[Changes], object] | None = None
) -> Changes:
    """Do a job, given what exists of its runs. What changes is sent on the way, or returned."""
    if own_source() != caller.source:
        raise SurefootError("A worker has another Surefoot. Install the caller's on every worker.")
    share_gpu()
    if caller.token and caller.token.exists():
        _work(job, caller.token.parent, caller, silent)
        return {}
    with tempfile.TemporaryDirectory(prefix="surefoot-") as folder:
        apply(path := Path(folder), files)
        mirror = Mirror(path, job)
        mirror.changes()
        _work(job, path, caller, _sending(mirror, send, not files) if send else silent)
        return mirror.changes()


def _work(job: Job, path: Path, caller: Caller, tell: Tell) -> None:
    if os.getpid() != caller.pid and sys.orig_argv == caller.command:
        with closing(Workers(1)) as fresh:  # a fork lacks JAX's threads, and would wait for them
            fresh.submit(work, job, path, registrations(job)).result()
    else:
        work(job, path, tell=tell)


def _sending(mirror: Mirror, send: Callable[[Changes], object], new: bool) -> Tell:
    """Copy the run between two steps, when its files agree. A resumed one must first get on."""
    due, pause = None, _FIRST_PAUSE

    def tell(stage: str, done: int, total: int) -> None:
        nonlocal due, pause
        now = time.monotonic()
        if due is None:
            due = now if new else now + pause
        if now >= due:
            send(mirror.changes())
            due, pause = time.monotonic() + pause, min(2 * pause, _LONGEST_PAUSE)

    return tell
