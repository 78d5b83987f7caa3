"""Reading a run directory."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import replace

from surefoot.core.arrays import Array, PerRow, States, stream
from surefoot.core.errors import BadFile, SurefootError
from surefoot.core.networks import Actor
from surefoot.core.pytrees import Model
from surefoot.core.records import Transitions, join, take
from surefoot.core.results import Built, Summary
from surefoot.core.settings import TrainedWith
from surefoot.core.state_space import StateSpace
from surefoot.runs.files import read_tensors
from surefoot.runs.manifest import Manifest, Segment, Stored, read_manifest
from surefoot.runs.migration import upgraded_resume
from surefoot.runs.trees import from_numbered, from_tensors
from surefoot.runs.verdict.judging import RunVerdict, judge

RunLike = str | os.PathLike[str]
# Ledger entries outside the budget: steps that cannot influence the policy, and users' own logs.
APART = ("evaluation", "repeated", "check", "idle", "data")


class Run:
    """A stored run. It is a path too, so any function that takes a run's folder takes it."""

    def __init__(self, path: RunLike, manifest: Manifest | None = None) -> None:
        self.path = Path(path).expanduser()
        self.manifest = manifest or read_manifest(self.path)
        self._last_row: int | None = None
        self._has_states = True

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
    def summary(self) -> Summary:
        """What was delivered and why, how it did, and where the steps went."""
        manifest = self.manifest
        ensemble: Built = manifest.results.get("ensemble", {})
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
            "shown": manifest.results.get("shown"),
            "notes": list(manifest.notes),
        }

    @property
    def verdict(self) -> RunVerdict:
        """Whether the policy is any good, the evidence, and what to do next."""
        return judge(self, str(self.path))

    @property
    def rows(self) -> int:
        """The length of the transition log."""
        stored = sum(segment.rows for segment in self.manifest.log)
        return stored if self._last_row is None else min(stored, self._last_row)

    @property
    def trained_with(self) -> TrainedWith:
        """The settings that later stages read."""
        try:
            return msgspec.convert(self.manifest.settings, TrainedWith)
        except msgspec.ValidationError as error:
            raise BadFile(f"The settings stored in {self.path} are damaged: {error}") from error

    @property
    def windows(self) -> Annotated[Array, "checkpoints 2"]:
        """The first row of the log that each checkpoint owns, and the row after its last."""
        steps = [0, *(entry.step for entry in self.manifest.checkpoints)]
        edges = np.maximum.accumulate(np.minimum(steps, self.rows))
        return np.column_stack([edges[:-1], edges[1:]])

    def window_sums(self, columns: Callable[[Transitions], tuple[PerRow, PerRow]]) -> Array:
        """(2, checkpoints + 1): two columns' sums in each window, then in the rows after them."""
        edges, first, totals = self.windows[:, 1], 0, np.zeros((2, len(self.windows) + 1))
        for piece in self.pieces():
            owner = np.searchsorted(
                edges, np.arange(first, first := first + len(piece.obs)), "right"
            )
            totals = totals + [np.bincount(owner, c, len(edges) + 1) for c in columns(piece)]
        return totals

    def logged(self, and_own: bool = False) -> "Run":
        """A view of the user's and the teacher's rows, perhaps followed by the learner's own.

        The former have no states, so where there are any, the view has none at all.
        """
        manifest = self.manifest
        view = Run(self.path, replace(manifest, log=manifest.data + manifest.log * and_own))
        view._has_states = not manifest.data
        return view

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
        return self.read_model(entries[index].file)

    def index_of(self, file: Stored) -> int:
        """The checkpoint in a file. A policy from between checkpoints counts as the next."""
        files = [entry.file for entry in self.manifest.checkpoints]
        return [*files, file].index(file)

    def read_model(self, file: Stored, kind: type[Model] = Actor) -> Any:
        """The model in one file."""
        return from_tensors(read_tensors(self.path, file), kind, self.path / file.path)

    def read_resume(self, file: Stored, like: Mapping[str, Any]) -> dict[str, Any]:
        """The groups of arrays that training goes on from, with the structure of `like`."""
        tensors = upgraded_resume(read_tensors(self.path, file))
        return from_numbered(tensors, like, ("queue", "snapshot"), self.path / file.path)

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

    def visits(self) -> Transitions:
        """The rows over which deviations are taken, so a level means the same at each stage."""
        return self.sample(4096, stream(0, "sensors"))

    def visited_states(self, space: StateSpace | None, seed: int) -> States:
        """Logged states that can stand in for a box of wide starts, where `space` has none."""
        if space is None or space.has_box or not self.rows:
            return ()
        log = self.sample(4096, stream(seed, "visited"))
        return log.state[~log.failed]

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
        piece = Transitions(**columns)
        return piece if self._has_states else piece._replace(state=piece.state[:, :0])

    def _segments(self) -> Iterator[tuple[int, Segment]]:
        offset = 0
        for segment in self.manifest.log:
            yield offset, segment
            offset += segment.rows

    def _joined(self, pieces: list[Transitions]) -> Transitions:
        if not pieces:
            raise SurefootError(f"{self.path} holds no transition log here. Use the full run.")
        return join(pieces)
