"""Writing a run directory. Nothing counts until `commit` replaces the manifest."""

import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Self

import filelock
import jax
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile, BadNumber, SurefootError
from surefoot.core.networks import Actor
from surefoot.core.records import Transitions, join, take
from surefoot.runs import manifest as manifests
from surefoot.runs.files import write_atomically, write_tensors
from surefoot.runs.manifest import Checkpoint, Manifest, Segment, Stored
from surefoot.runs.odometer import Odometer, forget_steps, lost_steps
from surefoot.runs.run import Run, RunLike
from surefoot.runs.trees import to_tensors

SEGMENT_BYTES = 4 << 20
REPLACED = "replaced.json"  # the manifest of an overwritten run, until its successor is trained
_OWN_FILE = re.compile(r"\.?[0-9a-z-]+-[0-9a-f]{8}\.safetensors(\.partial)?")
_FOLDERS = ("checkpoints", "log", "policy", "resume")


class RunWriter:
    """The only writer of a run's folder, for as long as it is open.

    Args:
        path: The run's folder.
        manifest: Begins a new run. Without it, the stored run is continued.
        overwrite: Lets a new run replace a stored one, whose files stay until training is over.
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
        if links := [name for name in (*_FOLDERS, ".lock") if (self.path / name).is_symlink()]:
            raise BadFile(
                f"{self.path / links[0]} is a link, and Surefoot writes only inside a run's own "
                "folder. Replace it with a copy, or link the whole folder."
            )
        self._lock = filelock.FileLock(self.path / ".lock", blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise SurefootError(
                f"Another process is writing to {self.path}. Wait for it, or use another folder."
            ) from None
        self._stored = manifest is None  # whether the manifest on disk is this run's
        try:
            if manifest is not None:
                check_free(self.path, overwrite)  # a run may have finished there meanwhile
                manifest.versions = {
                    name: version(name) for name in ("surefoot", "jax", "numpy", "gymnasium")
                } | manifest.versions
            self.manifest = manifest or self._read_settled()
        except BaseException:
            self._lock.release()
            raise
        self._unwritten: list[Transitions] = []
        self._on_disk = self._own_files()
        self._obsolete: set[str] = set()
        self._spared: set[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if error is not None and self._stored and self._lock.is_locked:
                self._leave_in_order(error)
        finally:
            self.close()

    def close(self) -> None:
        """Let others write. What was not committed is dropped."""
        try:
            self._delete_obsolete()
        finally:
            self._lock.release()

    @cached_property
    def odometer(self) -> Odometer:
        """Count each step here as it is taken, and a crash cannot hide it from the ledger."""
        return Odometer(self.path, sum(self.manifest.ledger.values()))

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
        file = write_tensors(self.path, stem, tensors)
        self._on_disk.add(file.path)
        self._obsolete.discard(file.path)
        return file

    def commit(self) -> None:
        """Make everything so far part of the run.

        Files that this makes obsolete stay for one more commit, for readers in mid-read.
        """
        self._write_log()
        path, replaced = self.path / manifests.NAME, self.path / REPLACED
        unfinished = self.manifest.status == "training"
        if unfinished and not self._stored and path.is_file() and not replaced.exists():
            write_atomically(replaced, path.read_bytes())
        write_atomically(path, manifests.encode_manifest(self.manifest))
        self._stored = True
        if "odometer" in vars(self):
            self.odometer.catch_up(sum(self.manifest.ledger.values()))
        else:
            forget_steps(self.path)
        if not unfinished:
            replaced.unlink(missing_ok=True)
        if self._spared is None or not unfinished:
            self._spared = self._listed_in(REPLACED)
        unlisted = self._on_disk - self._spared - {file.path for file in self.manifest.files()}
        self._obsolete &= unlisted
        self._delete_obsolete()
        self._obsolete = unlisted & self._on_disk

    def _read_settled(self) -> Manifest:
        """The stored manifest, with the steps that a crash kept out of its ledger."""
        manifest = manifests.read_manifest(self.path)
        if lost := lost_steps(self.path, sum(manifest.ledger.values())):
            manifest.ledger["repeated"] = manifest.ledger.get("repeated", 0) + lost
        return manifest

    def _leave_in_order(self, error: BaseException) -> None:
        """Fall back to the last commit, count the steps taken since, and say what is left."""
        with suppress(OSError, BadFile):  # on a full disk, the next writer counts them
            manifest = self._read_settled()
            if "odometer" in vars(self):
                write_atomically(self.path / manifests.NAME, manifests.encode_manifest(manifest))
            if manifest.resume and manifest.status != "complete":
                error.add_note(
                    f"The run in {self.path} keeps {Run(self.path, manifest).rows:,} steps of "
                    "training. With the same settings, `train --resume` goes on from there."
                )
        if (self.path / REPLACED).exists():
            error.add_note(
                f"To get the overwritten run back, rename {self.path / REPLACED} "
                f"to {manifests.NAME}."
            )

    def _own_files(self) -> set[str]:
        paths = (path for folder in _FOLDERS for path in (self.path / folder).glob("*"))
        return {f"{p.parent.name}/{p.name}" for p in paths if _OWN_FILE.fullmatch(p.name)}

    def _listed_in(self, name: str) -> set[str]:
        try:
            return {file.path for file in manifests.read_manifest(self.path, name).files()}
        except BadFile:
            return set()

    def _delete_obsolete(self) -> None:
        while self._obsolete:
            self._on_disk.discard(name := self._obsolete.pop())
            (self.path / name).unlink(missing_ok=True)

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
                f"{path} already holds a run. Name another folder, or replace it with "
                "--overwrite. `train` can also go on with it: --resume."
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
