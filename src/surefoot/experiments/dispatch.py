"""Handing jobs to this process, to this machine's cores, or to an executor anywhere."""

import queue
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import loky
from msgspec import Meta

from surefoot.experiments.remote import Caller, Cluster, work_elsewhere
from surefoot.experiments.store import Changes, Mirror, Store, apply
from surefoot.experiments.trials import Job
from surefoot.experiments.work import registrations, work
from surefoot.experiments.workers import Workers

Submit = Callable[[Job, Changes], Future[Any]]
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
        store.path.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(prefix=".caller-", dir=store.path) as token:
            call = partial(work_elsewhere, caller=Caller(Path(token.name)))
            yield from _collect(jobs, store, partial(executor.submit, call))
    elif placement.scheduler:
        with closing(Cluster(placement.scheduler, store.path)) as cluster:
            yield from _collect(jobs, store, cluster.submit, cluster)
    elif count > 1:
        with closing(Workers(count)) as workers:

            def submit(job: Job, _: Changes) -> Future[Any]:
                return workers.submit(work, job, store.path, registrations(job))

            yield from _collect(jobs, store, submit, ship=False)
    else:
        for job in jobs:
            work(job, store.path)
            yield job


def _collect(
    jobs: Sequence[Job],
    store: Store,
    submit: Submit,
    cluster: Cluster | None = None,
    ship: bool = True,
) -> Iterator[Job]:
    finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    pending: dict[Future[Any], tuple[Job, int]] = {}
    waiting, in_flight = list(reversed(jobs)), 0
    try:
        while waiting or pending:
            while waiting and in_flight < _BYTES_IN_FLIGHT:
                job = waiting.pop()
                files = Mirror(store.path, job).changes() if ship else {}
                size = sum(len(data or b"") for data in files.values())
                try:
                    future = submit(job, files)
                except RuntimeError as error:  # the executor is broken or shut down
                    (future := Future()).set_exception(error)
                pending[future], in_flight = (job, size), in_flight + size
                future.add_done_callback(finished.put)
            future = _next(finished, cluster)
            job, size = pending.pop(future)
            in_flight -= size
            try:
                new_files = future.result()
            except Exception as error:
                if cluster and cluster.tries_again(job, error):
                    waiting.append(job)
                    continue
                store.fail(job.trials, error)
            else:
                apply(store.path, new_files or {})
            yield job
    finally:
        for unfinished in pending:
            unfinished.cancel()


def _next(finished: queue.SimpleQueue[Future[Any]], cluster: Cluster | None) -> Future[Any]:
    """The next future to finish, once all that its worker sent before has been stored."""
    future = None
    while future is None:
        with suppress(queue.Empty):
            future = finished.get(timeout=1)
        if cluster:
            cluster.poll()
    return future
