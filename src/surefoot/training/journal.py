"""Keeping the steps of validation, calibration and the closing episodes through a crash.

These stages decide everything from the stored run and from what the simulator answers. So the
answers are written down as they come, and a resumed stage is given them again for free.
"""

import dataclasses
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO

import numpy as np

from surefoot.core.arrays import Array
from surefoot.envs.simulator import Outcome, Simulator
from surefoot.runs.writer import RunWriter

_NAME = ".journal"
_Ask = Callable[[], tuple]


class _Journal:
    """One row for each reset or step. A row's checksum also covers the call that it answers."""

    def __init__(self, file: BinaryIO, writer: RunWriter) -> None:
        manifest = writer.manifest
        self._file, self._writer = file, writer
        self._stage = repr((manifest.resume, manifest.status)).encode()
        obs = "f4", (manifest.spaces.obs_size,)
        self._row = np.dtype(
            [("sum", "u4"), ("reset", "?"), ("obs", *obs), ("reward", "f8"), ("flags", "?", (3,))]
        )
        rows = file.seek(0, 2) // self._row.itemsize
        resets = np.memmap(file, self._row, "r", shape=rows)["reset"] if rows else ()
        # The last episode may be unfinished, and only the simulator itself can go on with it.
        self._end = int(np.flatnonzero(resets).max(initial=0))
        self._at = 0
        self._episode: list[tuple[bytes, _Ask]] = []  # its calls so far, while they are recalled
        self._recalling = True

    def answer(self, call: bytes, ask: _Ask, reset: bool) -> Array:
        """The row for a call: recalled if the journal holds it, else from `ask`."""
        if reset:
            self._episode = []
        if self._recalling:
            if (row := self._recall(call)) is not None:
                self._episode.append((call, ask))
                self._count_repeated(0 if reset else -1)
                return row
            self._go_live()
        return self._write(call, ask, reset)

    def _recall(self, call: bytes) -> Array:
        if self._at == self._end:
            return None
        self._file.seek(self._at * self._row.itemsize)
        (row,) = np.frombuffer(bytearray(self._file.read(self._row.itemsize)), self._row)
        if row["sum"] != self._checksum(call, row):
            return None
        self._at += 1
        return row

    def _go_live(self) -> None:
        """Drop the rest, and bring the simulator to where a recalled episode has got."""
        self._recalling = False
        self._file.truncate((self._at - len(self._episode)) * self._row.itemsize)
        self._file.seek(0, 2)
        for index, (call, ask) in enumerate(self._episode):
            self._count_repeated(1 if index else 0)
            self._write(call, ask, reset=not index)

    def _write(self, call: bytes, ask: _Ask, reset: bool) -> Array:
        (row,) = np.array([(0, reset, *ask())], self._row)
        row["sum"] = self._checksum(call, row)
        self._file.write(row.tobytes())
        return row

    def _checksum(self, call: bytes, row: Array) -> int:
        return zlib.crc32(self._stage + call + row.tobytes()[4:])

    def _count_repeated(self, change: int) -> None:
        """A recalled step was entered as lost, and the stage is about to enter it again."""
        if self._writer.manifest.ledger.get("repeated", 0) + change >= 0:
            self._writer.count("repeated", change)


@dataclass(eq=False, kw_only=True)
class _Journaled(Simulator):
    journal: _Journal = field(repr=False)

    def reset(self, seed: int, state: Array = None, age: int = 0) -> Array:
        call = repr((int(seed), None if state is None else np.asarray(state).tolist())).encode()
        live = partial(Simulator.reset, self, seed, state, age)
        return self.journal.answer(call, lambda: (live(), 0.0, (0, 0, 0)), True)["obs"].copy()

    def step(self, action: Array) -> Outcome:
        def ask() -> tuple:
            obs, reward, *flags = Simulator.step(self, action)
            return obs, reward, flags

        row = self.journal.answer(np.asarray(action).tobytes(), ask, False)
        return Outcome(row["obs"].copy(), float(row["reward"]), *row["flags"].tolist())


@contextmanager
def journaled(simulator: Simulator, writer: RunWriter) -> Iterator[Simulator]:
    """The simulator for one stage, which must end in a commit. Its steps survive a crash.

    Gymnasium's own simulators are quick and run many episodes at once, so their lost steps are
    only counted. So are those of several copies, and perturbed ones.
    """
    with simulator.metered(writer.step_counter.add):
        if simulator.remake or simulator.n_envs > 1 or simulator.perturb:
            yield simulator
            return
        path = writer.path / _NAME
        if path.is_symlink():
            path.unlink()
        with path.open("a+b", buffering=0) as file:
            own = {
                f.name: getattr(simulator, f.name) for f in dataclasses.fields(simulator) if f.init
            }
            yield _Journaled(**own, journal=_Journal(file, writer))
        path.unlink()
