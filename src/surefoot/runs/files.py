"""Files that are whole or absent, and checked when they are read."""

import errno
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile
from surefoot.runs.manifest import Stored


def partial_path(path: Path) -> Path:
    """Where a file lies while it is written."""
    return path.with_name(f".{path.name}.partial")


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` so that a crash at any moment leaves the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        partial.unlink(missing_ok=True)  # what a crash left, or a link that leads elsewhere
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        _sync(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # a full disk names none
    finally:
        partial.unlink(missing_ok=True)


def _sync(folder: Path) -> None:
    """Make a rename outlast a power cut."""
    try:
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.EOPNOTSUPP):  # not all can
            raise


def encode_tensors(stem: str, tensors: Mapping[str, Array]) -> tuple[Stored, bytes]:
    """Arrays as a file. The name ends in the content's digest, so no listed file ever changes."""
    data = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in tensors.items()})
    digest = hashlib.sha256(data).hexdigest()
    return Stored(f"{stem}-{digest[:8]}.safetensors", len(data), digest), data


def read_tensors(folder: Path, stored: Stored) -> dict[str, Array]:
    """The arrays of a listed file, if it is still what the manifest says."""
    path = folder / stored.path
    fix = "Restore it from a copy of the run."
    if not path.is_file():
        raise BadFile(
            f"{path} is missing. If the run has changed since it was opened, open it again. "
            "If not, restore the file from a copy."
        )
    if (size := path.stat().st_size) != stored.size:
        raise BadFile(f"{path} has {size:,} bytes, not {stored.size:,}: it is damaged. {fix}")
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != stored.sha256:
        raise BadFile(f"{path} was changed after it was written. {fix}")
    try:
        return safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise BadFile(f"{path} is no readable safetensors file: {error}. {fix}") from error
