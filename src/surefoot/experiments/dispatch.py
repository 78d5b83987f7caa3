"""Handing jobs to this process, to this machine's cores, or to an executor anywhere."""

import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any

import loky
from msgspec import Meta

from surefoot.core.errors import SurefootError, import_extra
from surefoot.experiments.store import Store
from surefoot.experiments.trials import Job
from surefoot.experiments.work import work, work_elsewhere
from surefoot.experiments.workers import Workers

_BYTES_IN_FLIGHT = 1 << 30  # of stored runs that wait for a worker elsewhere


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where jobs run, and how many seeds of a compiled environment each one trains."""

    workers: Annotated[int, Meta(ge=1, le=1024)] | None = None
    scheduler: str | None = None
    batch: Annotated[int, Meta(ge=1, le=4096)] = 1


def run_jobs(
    jobs: Sequence[Job], store: Store, placement: Placement, executor: Executor | None
) -> Iterator[Job]:
    """Do the jobs, and yield each once its outcomes are in the store."""
    count = min(placement.workers or loky.cpu_count(), len(jobs))
    if not jobs:
        return
    if executor:
        yield from _collect(jobs, store, executor, ship=True)
    elif placement.scheduler:
        with _connect(placement.scheduler) as client:
            yield from _collect(jobs, store, client.get_executor(pure=False), ship=True)
    elif count > 1:
        with closing(Workers(count)) as workers:
            yield from _collect(jobs, store, workers, ship=False)
    else:
        for job in jobs:
            work(job, store.path)
            yield job


def _collect(
    jobs: Sequence[Job], store: Store, executor: Executor | Workers, ship: bool
) -> Iterator[Job]:
    finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    pending: dict[Future[Any], tuple[Job, int]] = {}
    waiting, in_flight = list(reversed(jobs)), 0
    try:
        while waiting or pending:
            while waiting and in_flight < _BYTES_IN_FLIGHT:
                job = waiting.pop()
                files = store.pack(job) if ship else {}
                call = (work_elsewhere, job, files) if ship else (work, job, store.path)
                future, size = _submit(executor, *call), sum(map(len, files.values()))
                pending[future], in_flight = (job, size), in_flight + size
                future.add_done_callback(finished.put)
            future = finished.get()
            job, size = pending.pop(future)
            in_flight -= size
            try:
                new_files = future.result()
            except Exception as error:
                store.fail(job.trials, error)
            else:
                store.unpack(new_files or {})
            yield job
    finally:
        for future in pending:
            future.cancel()


def _submit(executor: Executor | Workers, *call: Any) -> Future[Any]:
    try:
        return executor.submit(*call)
    except RuntimeError as error:  # the executor is broken or shut down
        refused: Future[Any] = Future()
        refused.set_exception(error)
        return refused


def _connect(address: str) -> Any:
    distributed = import_extra("distributed", "cluster")
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SurefootError(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with "
            "`dask scheduler`, and pass the address that it prints."
        ) from error
