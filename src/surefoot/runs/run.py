"""Reading a run directory."""

import copy
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile, SurefootError
from surefoot.core.networks import MLP, Actor, Normaliser
from surefoot.core.readout import Readout
from surefoot.core.records import Transitions, join, take
from surefoot.runs.files import read_tensors
from surefoot.runs.manifest import Manifest, Segment, Stored, read_manifest
from surefoot.runs.trees import from_tensors

ACTOR_CLASSES = (Actor, MLP, Normaliser, Readout)
RunLike = str | os.PathLike[str]
APART = ("evaluation", "repeated", "check")  # ledger purposes that cannot influence the policy


class Run:
    """A stored run. It is a path too, so any function that takes a run's folder takes it."""

    def __init__(self, path: RunLike, manifest: Manifest | None = None) -> None:
        self.path = Path(path).expanduser()
        self.manifest = manifest or read_manifest(self.path)
        self._last_row: int | None = None

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def ledger(self) -> dict[str, int]:
        """Environment steps by purpose."""
        return dict(self.manifest.ledger)

    @property
    def steps(self) -> int:
        """The steps that could influence the delivered policy."""
        return sum(count for purpose, count in self.ledger.items() if purpose not in APART)

    @property
    def summary(self) -> dict[str, Any]:
        """What was delivered and why, how it did, and where the steps went."""
        manifest = self.manifest
        ensemble = manifest.results.get("ensemble", {})
        if manifest.kept and ensemble.get("delivered") == "last":
            ensemble = ensemble | {"delivered": self.index_of(manifest.kept)}
        return {
            "run": str(self.path),
            "env": manifest.task.name,
            "algo": manifest.settings.get("algo"),
            "status": manifest.status,
            "steps": self.steps,
            "ledger": self.ledger,
            "resets": manifest.resets,
            "checkpoints": len(manifest.checkpoints),
            **ensemble,
            "risk": manifest.results.get("risk"),
            "evaluation": manifest.results.get("closing"),
            "notes": list(manifest.notes),
        }

    @property
    def rows(self) -> int:
        """The length of the transition log."""
        stored = sum(segment.rows for segment in self.manifest.log)
        return stored if self._last_row is None else min(stored, self._last_row)

    def until(self, step: int) -> "Run":
        """A view of the checkpoints and log that existed at `step`."""
        view = copy.copy(self)
        earlier = [entry for entry in self.manifest.checkpoints if entry.step <= step]
        if not earlier:
            raise SurefootError(
                f"{self.path} has no checkpoint by step {step:,}. Ask for a later one."
            )
        view.manifest = replace(
            self.manifest, checkpoints=earlier, latest=None, policy=None, guard=None, kept=None
        )
        view._last_row = step
        return view

    def actor(self, index: int) -> Actor:
        """One checkpoint. Negative indices count from the last."""
        entries = self.manifest.checkpoints
        if not -len(entries) <= index < len(entries):
            raise SurefootError(
                f"{self.path} holds {len(entries)} checkpoints, so there is none at index {index}. "
                + ("They count from 0." if entries else "Train on with --resume.")
            )
        return self.read_actor(entries[index].file)

    def index_of(self, file: Stored) -> int:
        """The checkpoint in a file. A policy from between checkpoints counts as the next."""
        files = [entry.file for entry in self.manifest.checkpoints]
        return [*files, file].index(file)

    def read_actor(self, file: Stored) -> Actor:
        """The policy in one file."""
        return from_tensors(read_tensors(self.path, file), ACTOR_CLASSES, self.path / file.path)

    def actors(self) -> list[Actor]:
        """Every checkpoint, oldest first."""
        return [self.actor(index) for index in range(len(self.manifest.checkpoints))]

    def pieces(self, first: int = 0, last: int | None = None) -> Iterator[Transitions]:
        """Rows `first` to `last` of the log, a few megabytes at a time."""
        last = self.rows if last is None else min(last, self.rows)
        for offset, segment in self._segments():
            if offset < last and offset + segment.rows > first:
                yield take(self.read_segment(segment), slice(max(first - offset, 0), last - offset))

    def log(self, first: int = 0, last: int | None = None) -> Transitions:
        """Rows `first` to `last` of the log, in memory. For long runs use `pieces` or `sample`."""
        return self._joined(list(self.pieces(first, last)))

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        """At most `count` distinct rows, drawn uniformly, in their logged order."""
        if count >= self.rows:
            return self.log()
        wanted: Array = np.sort(rng.choice(self.rows, count, replace=False, shuffle=False))
        found = []
        for offset, segment in self._segments():
            inside = wanted[slice(*np.searchsorted(wanted, [offset, offset + segment.rows]))]
            if len(inside):
                found.append(take(self.read_segment(segment), inside - offset))
        return self._joined(found)

    def read_segment(self, segment: Segment) -> Transitions:
        """One file of the log."""
        columns = read_tensors(self.path, segment.file)
        spaces, rows = self.manifest.spaces, segment.rows
        shapes = dict.fromkeys(Transitions._fields, (rows,)) | {
            "obs": (rows, spaces.obs_size),
            "next_obs": (rows, spaces.obs_size),
            "action": (rows, spaces.action_width),
            "state": (rows, *np.shape(columns.get("state", ()))[-1:]),
        }
        if {name: column.shape for name, column in columns.items()} != shapes or not (
            all(columns[name].dtype == bool for name in ("terminated", "truncated", "failed"))
            and all(np.isfinite(columns[n]).all() for n in ("obs", "action", "reward", "next_obs"))
        ):
            raise BadFile(
                f"{self.path / segment.file.path} does not hold the transitions that the manifest "
                "describes. Restore the run from a copy."
            )
        return Transitions(**columns)

    def _segments(self) -> Iterator[tuple[int, Segment]]:
        offset = 0
        for segment in self.manifest.log:
            yield offset, segment
            offset += segment.rows

    def _joined(self, pieces: list[Transitions]) -> Transitions:
        if not pieces:
            raise SurefootError(f"{self.path} holds no transition log here. Use the full run.")
        return join(pieces)
