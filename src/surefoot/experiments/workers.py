"""Worker processes on this machine. JAX is not imported here, so a worker is pinned before it."""

import os
import queue
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from typing import Any

import loky

from surefoot.core import runtime


class Workers:
    """Processes with cores of their own. One that dies is replaced, and disturbs no other.

    A single pool would fail every pending job along with it, so each has a pool to itself.
    """

    def __init__(self, count: int) -> None:
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        self._cores = [cores[slot::count] if count <= len(cores) else [] for slot in range(count)]
        self._pools = [self._start(slot) for slot in range(count)]
        self._threads, self._closed = ThreadPoolExecutor(count), False
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(count):
            self._idle.put(slot)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Call a function in the next idle worker, and once more if that worker dies."""
        return self._threads.submit(self._call, function, arguments)

    def close(self) -> None:
        """Stop at once. Runs that were in training go on from their last commit."""
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for pool in self._pools:
            pool.shutdown(kill_workers=True)
        self._threads.shutdown()

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        slot = self._idle.get()
        try:
            for last_try in (False, True):
                try:
                    return self._pools[slot].submit(function, *arguments).result()
                except BrokenExecutor:
                    if self._closed:
                        raise
                    self._pools[slot] = self._start(slot)
                    if last_try:
                        raise
        finally:
            self._idle.put(slot)

    def _start(self, slot: int) -> Any:
        env = {"OPENBLAS_NUM_THREADS": os.environ.get("OPENBLAS_NUM_THREADS", "1")}
        return loky.ProcessPoolExecutor(
            1, initializer=_begin, initargs=(self._cores[slot],), env=env
        )


def _begin(cores: list[int]) -> None:
    runtime.share_gpu()
    if cores:
        os.sched_setaffinity(0, cores)
