"""Writing a run directory. Nothing counts until `commit` replaces the manifest."""

import itertools
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Self

import filelock
import jax
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadNumber, SurefootError
from surefoot.core.networks import Actor
from surefoot.core.records import Transitions, join, take
from surefoot.runs import manifest as manifests
from surefoot.runs.files import write_atomically, write_tensors
from surefoot.runs.manifest import Checkpoint, Manifest, Segment, Stored
from surefoot.runs.run import Run, RunLike
from surefoot.runs.trees import to_tensors

SEGMENT_BYTES = 4 << 20
_OWN_FILE = re.compile(r"\.?[0-9a-z-]+-[0-9a-f]{8}\.safetensors(\.partial)?")
_FOLDERS = ("checkpoints", "log", "policy", "resume")


class RunWriter:
    """The only writer of a run's folder, for as long as it is open.

    Args:
        path: The run's folder.
        manifest: Begins a new run. Without it, the stored run is continued.
        overwrite: Lets a new run replace a stored one, at its first commit.
    """

    def __init__(
        self, path: RunLike, manifest: Manifest | None = None, overwrite: bool = False
    ) -> None:
        self.path = Path(path).expanduser()
        if manifest is None:
            manifests.read_manifest(self.path)  # refuse before a lock file is left in a non-run
        else:
            check_free(self.path, overwrite)
            self.path.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(self.path / ".lock", blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise SurefootError(
                f"Another process is writing to {self.path}. Wait for it, or use another folder."
            ) from None
        if manifest is not None:
            check_free(self.path, overwrite)  # a run may have finished there meanwhile
            manifest.versions = {
                name: version(name) for name in ("surefoot", "jax", "numpy", "gymnasium")
            } | manifest.versions
        self.manifest = manifest or manifests.read_manifest(self.path)
        self._unwritten: list[Transitions] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let others write. What was not committed is dropped."""
        self._lock.release()

    @property
    def run(self) -> Run:
        """A reader of the run as it stands."""
        self._write_log()
        return Run(self.path, self.manifest)

    def count(self, purpose: str, steps: int, resets: int = 0) -> None:
        """Enter environment steps in the ledger."""
        self.manifest.ledger[purpose] = self.manifest.ledger.get(purpose, 0) + int(steps)
        self.manifest.resets += int(resets)

    def note(self, text: str) -> None:
        """Add a remark to the run's summary, once."""
        if text not in self.manifest.notes:
            self.manifest.notes.append(text)

    def append(self, transitions: Transitions) -> None:
        """Add rows to the log. The caller counts them in the ledger."""
        self._unwritten.append(transitions)

    def add_checkpoint(
        self, step: int, actor: Actor, metrics: Mapping[str, float | None] | None = None
    ) -> None:
        """Keep a policy, which owns the log up to row `step`."""
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(actor)):
            raise BadNumber(
                f"The policy's weights hold NaN or infinity at step {step:,}: the learner "
                "diverged. Lower `learning_rate`, or check the scale of the rewards."
            )
        file = self.store(f"checkpoints/{step:09d}", to_tensors(actor))
        self.manifest.checkpoints.append(Checkpoint(step, file, dict(metrics or {})))

    def store(self, stem: str, tensors: Mapping[str, Array]) -> Stored:
        """Write arrays, for the caller to list in the manifest."""
        return write_tensors(self.path, stem, tensors)

    def commit(self) -> None:
        """Make everything so far part of the run, and delete what that made obsolete."""
        self._write_log()
        write_atomically(self.path / manifests.NAME, manifests.encode_manifest(self.manifest))
        listed = {file.path for file in self.manifest.files()}
        for folder in _FOLDERS:
            for path in (self.path / folder).glob("*"):
                if f"{folder}/{path.name}" not in listed and _OWN_FILE.fullmatch(path.name):
                    path.unlink()

    def _write_log(self) -> None:
        """Fill segments of one fixed size. Only the last, unfilled one is ever written again."""
        if not self._unwritten:
            return
        row_bytes = sum(c.itemsize * np.prod(c.shape[1:], dtype=int) for c in self._unwritten[0])
        capacity = max(1, SEGMENT_BYTES // int(row_bytes))
        segments, pieces = list(self.manifest.log), list(self._unwritten)
        if segments and segments[-1].rows < capacity:
            pieces.insert(0, Run(self.path, self.manifest).read_segment(segments.pop()))
        rows = join(pieces)
        for first in range(0, len(rows.obs), capacity):
            piece = take(rows, slice(first, first + capacity))
            file = self.store(f"log/{len(segments):06d}", piece._asdict())
            segments.append(Segment(len(piece.obs), file))
        self.manifest.log, self._unwritten = segments, []


def check_free(path: Path, overwrite: bool = False) -> None:
    """Refuse a folder in which a new run would destroy something."""
    if path.exists() and not path.is_dir():
        raise SurefootError(f"{path} is a file. Name a folder for the run.")
    if (path / manifests.NAME).exists():
        if not overwrite:
            raise SurefootError(
                f"{path} already holds a run. Name another folder, continue it with --resume, "
                "or replace it with --overwrite."
            )
    elif strangers := [
        entry.name
        for entry in path.glob("*")
        if not entry.name.startswith(".") and entry.name not in _FOLDERS
    ]:
        raise SurefootError(
            f"{path} holds other files, such as {strangers[0]}. Name a new or empty folder."
        )


def unused_folder(name: str) -> Path:
    """A new folder under `runs/`, for a run that was given none."""
    stem = re.sub(r"[^\w.-]+", "-", name)
    return next(p for n in itertools.count(1) if not (p := Path(f"runs/{stem}-{n}")).exists())
