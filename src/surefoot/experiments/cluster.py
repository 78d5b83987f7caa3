"""Jobs on a Dask cluster, whose workers may end at any time."""

import logging
import uuid
from collections import Counter
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from surefoot.core.errors import SurefootError, import_extra
from surefoot.experiments.mirror import Changes, apply
from surefoot.experiments.remote import Caller, work_elsewhere
from surefoot.experiments.trials import Job

_FRUITLESS_TRIES = 3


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
