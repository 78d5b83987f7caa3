"""Writing a run directory. Nothing counts until `commit` replaces the manifest."""

import itertools
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Self

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile, BadNumber, SurefootError
from surefoot.core.networks import Actor
from surefoot.core.pytrees import is_finite
from surefoot.core.records import Transitions, join, take
from surefoot.envs.simulator import Simulator
from surefoot.envs.vectorised.stepping import drain_idle_steps
from surefoot.runs import manifest as manifests
from surefoot.runs.files import encode_tensors, write_atomically
from surefoot.runs.locking import locked
from surefoot.runs.manifest import Checkpoint, Manifest, Segment, Stored
from surefoot.runs.ownership import (
    FOLDERS,
    REPLACED,
    WRITTEN,
    Written,
    check_free,
    listed_in,
    remove_derived,
)
from surefoot.runs.privacy import without_paths
from surefoot.runs.run import Run, RunLike
from surefoot.runs.step_counter import StepCounter, forget_steps, lost_steps
from surefoot.runs.trees import to_tensors

SEGMENT_BYTES = 4 << 20
COMMIT_SECONDS = 1.0  # between the commits of whoever steps a simulator: what a crash can cost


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
        places = (*FOLDERS, ".lock", WRITTEN)
        if links := [name for name in places if (self.path / name).is_symlink()]:
            raise BadFile(
                f"{self.path / links[0]} is a link, and Surefoot writes only inside a run's own "
                "folder. Replace it with a copy, or link the whole folder."
            )
        self._stored = manifest is None  # whether the manifest on disk is this run's
        with ExitStack() as stack:
            self._lock = stack.enter_context(locked(self.path))
            if manifest is not None:
                check_free(self.path, overwrite)  # a run may have finished there meanwhile
                manifest.versions = {
                    name: version(name) for name in ("surefoot", "jax", "numpy", "gymnasium")
                } | manifest.versions
                if not manifest.identity.salt:
                    manifest.set_variant(manifest.variant)
            self.manifest = manifest or self._read_settled()
            self._listed = listed_in(self.path, manifests.NAME) or set()
            self._spared = listed_in(self.path, REPLACED)  # None where no run awaits replacement
            self._written = Written(self.path)
            self._held = stack.pop_all()
        self._unwritten: list[Transitions] = []
        self._obsolete: set[str] = set()
        self.before_commit: Callable[[], None] = lambda: None
        self.simulator: Simulator | None = None  # each commit enters its idle steps

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if error is not None and self._stored and self._holds_lock:
                self._leave_in_order(error)
        finally:
            self.close()

    def close(self) -> None:
        """Let others write. What was not committed is dropped."""
        with self._held:
            # What is on disk decides, as a commit may have failed halfway.
            listed = listed_in(self.path, manifests.NAME) if self._holds_lock else None
            if listed is not None or (self._holds_lock and not self._stored):
                self._written.settle((listed or set()) | (listed_in(self.path, REPLACED) or set()))

    @property
    def _holds_lock(self) -> bool:
        return self._lock.is_locked and not getattr(self._lock, "compromise", None)

    @cached_property
    def step_counter(self) -> StepCounter:
        """Count each step here as it is taken, and a crash cannot hide it from the ledger."""
        return StepCounter(self.path, sum(self.manifest.ledger.values()))

    @property
    def run(self) -> Run:
        """A reader of the run as it stands."""
        self._write_log()
        return Run(self.path, self.manifest)

    def count(self, purpose: str, steps: int, resets: int = 0) -> None:
        """Enter environment steps in the ledger."""
        self.manifest.ledger[purpose] = self.manifest.ledger.get(purpose, 0) + int(steps)
        self.manifest.resets += int(resets)

    def count_check(self, simulator: Simulator) -> None:
        """Enter what it took to compare a reopened simulator with the run's."""
        self.simulator = simulator
        if any(simulator.checked):
            self.count("check", *simulator.checked)

    def keep_delivered(self) -> None:
        """Let further checkpoints leave the delivered policy as it is, until the next is built."""
        manifest = self.manifest
        if "ensemble" in manifest.results:
            manifest.kept = manifest.kept or manifest.latest or manifest.checkpoints[-1].file

    def note(self, text: str) -> None:
        """Add a remark to the run's summary, once."""
        if (text := without_paths(text)) not in self.manifest.notes:
            self.manifest.notes.append(text)

    def append(self, rows: Transitions) -> Transitions:
        """Add rows to the log, and return them as logged. The caller counts them in the ledger."""
        self._unwritten.append(rows._replace(reward=rows.reward.astype(np.float32)))
        return self._unwritten[-1]

    def add_data(self, rows: Transitions) -> None:
        """Keep transitions that the learner did not take. The caller counts them in the ledger."""
        rows = rows._replace(reward=rows.reward.astype(np.float32), state=rows.state[:, :0])
        self.manifest.data += self._segments("log/data-", len(self.manifest.data), rows)

    def add_checkpoint(
        self, step: int, actor: Actor, metrics: Mapping[str, float | None] | None = None
    ) -> None:
        """Keep a policy, which owns the log up to row `step`."""
        if not is_finite(actor):
            raise BadNumber(
                f"The policy's weights hold NaN or infinity at step {step:,}: the learner "
                "diverged. Lower `learning_rate`, or check the scale of the rewards."
            )
        file = self.store(f"checkpoints/{step:09d}", to_tensors(actor))
        self.manifest.checkpoints.append(Checkpoint(step, file, dict(metrics or {})))

    def store(self, stem: str, tensors: Mapping[str, Array]) -> Stored:
        """Write arrays, for the caller to list in the manifest."""
        return self.put(*encode_tensors(stem, tensors))

    def put(self, file: Stored, data: bytes) -> Stored:
        """Write an array file that is already encoded."""
        self._written.add([file.path])
        self._obsolete.discard(file.path)
        write_atomically(self.path / file.path, data)
        return file

    def commit(self) -> None:
        """Make everything so far part of the run.

        Files that this makes obsolete stay for one more commit, for readers in mid-read.
        """
        if not self._holds_lock:
            raise SurefootError(
                f"This process no longer holds the lock of {self.path}: another may have taken it "
                "over while this one was suspended. Go on with --resume."
            )
        self.before_commit()
        if self.simulator and (idle := drain_idle_steps(self.simulator)):
            self.count("idle", idle)
        self._write_log()
        path, replaced = self.path / manifests.NAME, self.path / REPLACED
        unfinished = self.manifest.status == "training"
        if unfinished and not self._stored and path.is_file() and self._spared is None:
            write_atomically(replaced, path.read_bytes())
            self._spared = self._listed
        listed = {file.path for file in self.manifest.files()}
        self._written.add((self._listed | (self._spared or set())) - listed)
        write_atomically(path, manifests.encode_manifest(self.manifest))
        if not self._stored:
            remove_derived(self.path)
        self._stored, self._listed = True, listed
        if "step_counter" in vars(self):
            self.step_counter.catch_up(sum(self.manifest.ledger.values()))
        else:
            forget_steps(self.path)
        if not unfinished and self._spared is not None:
            replaced.unlink(missing_ok=True)
            self._spared = None
        unlisted = self._written.names - listed - (self._spared or set())
        self._written.delete(self._obsolete & unlisted)
        self._obsolete = unlisted & self._written.names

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
            if "step_counter" in vars(self):
                write_atomically(self.path / manifests.NAME, manifests.encode_manifest(manifest))
            if manifest.can_resume and manifest.status != "complete":
                kept = Run(self.path, manifest).rows + manifest.ledger.get("teacher", 0)
                error.add_note(
                    f"The run in {self.path} keeps {kept:,} steps of "
                    "training. With the same settings, `train --resume` goes on from there."
                )
        if self._spared is not None:
            error.add_note(
                f"To get the overwritten run back, rename {self.path / REPLACED} "
                f"to {manifests.NAME}."
            )

    def _write_log(self) -> None:
        """Fill segments of one fixed size. Only the last, unfilled one is ever written again."""
        if not self._unwritten:
            return
        segments, pieces = list(self.manifest.log), list(self._unwritten)
        if segments and segments[-1].rows < _capacity(pieces[0]):
            pieces.insert(0, Run(self.path, self.manifest).read_segment(segments.pop()))
        segments += self._segments("log/", len(segments), join(pieces))
        self.manifest.log, self._unwritten = segments, []

    def _segments(self, stem: str, number: int, rows: Transitions) -> list[Segment]:
        size = _capacity(rows)
        pieces = (take(rows, slice(first, first + size)) for first in range(0, len(rows.obs), size))
        return [
            Segment(len(piece.obs), self.store(f"{stem}{index:06d}", piece._asdict()))
            for index, piece in enumerate(pieces, number)
        ]


def _capacity(rows: Transitions) -> int:
    row_bytes = sum(c.itemsize * np.prod(c.shape[1:], dtype=int) for c in rows)
    return max(1, SEGMENT_BYTES // int(row_bytes))


def unused_folder(name: str) -> Path:
    """A new folder under `runs/`, for a run that was given none."""
    stem = re.sub(r"[^\w.-]+", "-", name)
    return next(p for n in itertools.count(1) if not (p := Path(f"runs/{stem}-{n}")).exists())
