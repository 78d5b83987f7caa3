"""Files that are whole or absent, and checked when they are read."""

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


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` so that a crash at any moment leaves the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # what a crash left, or a link that leads elsewhere
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # a full disk names none
    finally:
        partial.unlink(missing_ok=True)


def write_tensors(folder: Path, stem: str, tensors: Mapping[str, Array]) -> Stored:
    """Store arrays. The name ends in the content's digest, so no listed file is ever altered."""
    data = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in tensors.items()})
    digest = hashlib.sha256(data).hexdigest()
    stored = Stored(f"{stem}-{digest[:8]}.safetensors", len(data), digest)
    write_atomically(folder / stored.path, data)
    return stored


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
