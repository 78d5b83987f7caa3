"""Jobs in workers that Surefoot did not start: a Dask cluster's, or any executor's."""

import logging
import os
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from surefoot.core.errors import SurefootError, import_extra
from surefoot.core.progress import Tell, silent
from surefoot.core.runtime import share_gpu
from surefoot.experiments.provenance import own_source
from surefoot.experiments.store import Changes, Mirror, apply
from surefoot.experiments.trials import Job
from surefoot.experiments.work import registrations, work
from surefoot.experiments.workers import Workers

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0  # seconds between copies of a run in training
_FRUITLESS_TRIES = 3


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

    def tell(stage: str, done: int, total: int, status: Callable[[], str] = str) -> None:
        nonlocal due, pause
        now = time.monotonic()
        if due is None:
            due = now if new else now + pause
        if now >= due:
            send(mirror.changes())
            due, pause = time.monotonic() + pause, min(2 * pause, _LONGEST_PAUSE)

    return tell


class WorkerLost(SurefootError):
    """A job's worker ended before the job did."""


class Cluster:
    """Workers send their runs as they train, and a job whose worker ends goes on from there."""

    def __init__(self, address: str, store: Path) -> None:
        self._dask = import_extra("distributed", "cluster")
        try:
            self._client = self._dask.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SurefootError(
                f"No Dask scheduler answers at {address!r} ({error}). Start one with "
                "`dask scheduler`, and pass the address that it prints."
            ) from error
        self._executor = self._client.get_executor(pure=False)
        self._inbox = self._dask.Queue(client=self._client)
        self._store, self._staffed = store, True
        self._attempts: dict[int, str] = {}  # each job's latest
        self._fruitless: Counter[int] = Counter()

    def submit(self, job: Job, files: Changes) -> Future[Any]:
        """Begin an attempt at a job."""
        self._attempts[id(job)] = attempt = uuid.uuid4().hex
        return self._executor.submit(
            _attempt, job, files, Caller(), self._inbox.name, id(job), attempt
        )

    def poll(self) -> None:
        """Store what workers have sent, and say when there are none."""
        try:
            messages, staffed = self._inbox.get(batch=True), bool(self._client.nthreads())
        except (OSError, RuntimeError, AttributeError) as error:  # a closed client has no scheduler
            raise SurefootError(
                f"The Dask scheduler is gone ({error}). Run the sweep again to go on from here."
            ) from error
        for key, attempt, changes in messages:
            if self._attempts[key] == attempt:  # a worker that was given up may still be sending
                apply(self._store, changes)
                self._fruitless[key] = 0
        if self._staffed and not staffed:
            logging.getLogger("surefoot").warning(
                "The Dask cluster has no workers, so the sweep waits for some. Its runs so far "
                "are stored: you may also stop it, and run it again later."
            )
        self._staffed = staffed

    def tries_again(self, job: Job, error: BaseException) -> bool:
        """Whether the job lost its worker, and has not done so too often without progress."""
        self._attempts[id(job)] = ""
        self._fruitless[id(job)] += 1
        lost = isinstance(error, WorkerLost | self._dask.KilledWorker)
        return lost and self._fruitless[id(job)] < _FRUITLESS_TRIES

    def close(self) -> None:
        """Disconnect."""
        self._client.close()


def _attempt(
    job: Job, files: Changes, caller: Caller, inbox: str, key: int, attempt: str
) -> Changes:
    distributed = import_extra("distributed", "cluster")
    begun, queue = distributed.Event(attempt), distributed.Queue(inbox)
    if begun.is_set():  # Dask would repeat it from the files that it began with
        raise WorkerLost("Its worker ended several times before the run got any further.")
    begun.set()
    return work_elsewhere(job, files, caller, lambda changes: queue.put((key, attempt, changes)))
