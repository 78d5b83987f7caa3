"""One writer at a time, also where the file system has no `flock`."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from surefoot.core.errors import SurefootError

LEASE_SECONDS = 20.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[filelock.BaseFileLock]:
    """Hold a folder's lock. A holder that dies frees it, on whichever machine it ran."""
    try:
        held = _acquire(folder, wait)
    except filelock.Timeout:
        raise SurefootError(
            f"Another process is writing to {folder}. Wait for it, or use another folder."
        ) from None
    with held as lock:
        yield lock


def _acquire(folder: Path, wait: bool) -> filelock.AcquireReturnProxy:
    try:
        lock = filelock.FileLock(folder / ".lock", thread_local=False, fallback_to_soft=False)
        return lock.acquire(blocking=wait)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    # filelock's own fallback is a marker that no other machine may ever remove.
    lease = filelock.SoftFileLease(
        folder / ".lock-lease",
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / 10,
        thread_local=False,
    )
    return lease.acquire(timeout=-1 if wait else 1.25 * LEASE_SECONDS)
