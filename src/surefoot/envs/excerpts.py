"""A few steps of a run, kept so that replaying them can tell its simulator from another."""

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.task_record import FOLDED, Excerpt

STEPS = 20


def outcome_row(obs: Array, reward: float, terminated: bool) -> Array:
    """A step's result, as an excerpt holds it."""
    return np.append(np.bincount(np.arange(len(obs)) % FOLDED, obs), [reward, terminated])


class ExcerptKeeper:
    """Listens to a simulator, and keeps its first steps from its own resets and its latest."""

    def __init__(self) -> None:
        self._first: list[tuple[int, list[tuple[Array, Array]]]] = []
        self._last = self._first[:]
        self._seed: int | None = None
        self._rows: list[tuple[Array, Array]] = []

    def begin(self, seed: int | None) -> None:
        """An episode begins. None says that its seed and actions do not decide it, from here on."""
        self._seed, self._rows = seed, []

    def add(self, action: Array, obs: Array, reward: float, terminated: bool) -> None:
        """The episode took a step."""
        if self._seed is None or len(self._rows) == STEPS:
            return
        if not self._rows:
            self._last = [(self._seed, self._rows)]
            if sum(len(rows) for _, rows in self._first) < STEPS:
                self._first += self._last
        self._rows.append((np.array(action, float), outcome_row(obs, reward, terminated)))

    def excerpts(self) -> tuple[tuple[Excerpt, ...], ...]:
        """The first steps and the latest, at most `STEPS` of each."""
        return _packed(self._first), _packed(self._last)


def _packed(episodes: list[tuple[int, list[tuple[Array, Array]]]]) -> tuple[Excerpt, ...]:
    packed, left = [], STEPS
    for seed, rows in episodes:
        if rows := rows[:left]:
            columns = (np.array(column, "<f8").tobytes() for column in zip(*rows, strict=True))
            packed.append(Excerpt(seed, len(rows), *columns))
            left -= len(rows)
    return tuple(packed)
