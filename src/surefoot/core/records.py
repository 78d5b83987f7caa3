"""The records that pass between packages."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, TypeVar

import numpy as np

from surefoot.core.arrays import Array

UNCUT = np.iinfo(np.int32).max


class Origin(IntEnum):
    """How a logged transition relates to the row before it."""

    FOLLOWS = 0
    OWN = 1  # it opens an episode, from the environment's own reset
    CHOSEN = 2  # it opens an episode, from a state that was set
    RESUMES = 3  # it continues an episode whose earlier rows lie elsewhere, or were not kept


class Transitions(NamedTuple):
    """Logged steps, one per row. Observations are flat, and actions are in policy units."""

    obs: Array  # (rows, obs_size) float32
    action: Array  # (rows, action_width) float32: in [-1, 1], or the index of a discrete action
    reward: Array  # (rows,) float32
    next_obs: Array  # the true successor, never the next episode's first observation
    terminated: Array  # (rows,) bool
    truncated: Array  # a time limit or a cut, after which values bootstrap
    failed: Array  # the task's failure rule held
    origin: Array  # (rows,) int8, an `Origin`
    score: Array  # (rows,) float32: the score of a chosen start, else NaN
    state: Array  # (rows, state_size) float64, before the step; no columns where unreadable


class Starts(NamedTuple):
    """Where some episodes begin, one per row."""

    state: Array  # (rows, state_size) float64; read only where `chosen`
    chosen: Array  # (rows,) bool; elsewhere the environment's own reset stands
    score: Array  # (rows,) float32; NaN where nothing was scored
    cut: Array  # (rows,) int32: the episode is truncated after this many steps
    seed: Array  # (rows,) int64, for the environment's `reset`


class Choice(NamedTuple):
    """A vote's result for a batch of observations."""

    action: Array  # (batch, action_width), in policy units
    member: Array  # (batch,) position in the pool; -1 for a blend of members


Record = TypeVar("Record", bound=tuple)


def take(record: Record, rows: Array) -> Record:
    """The given rows of each column."""
    return type(record)(*(column[rows] for column in record))


def join(records: Sequence[Record]) -> Record:
    """The records' rows, one after another."""
    return type(records[0])(*(np.concatenate(columns) for columns in zip(*records, strict=True)))


def own_starts(count: int, state_size: int, rng: np.random.Generator) -> Starts:
    """Whole episodes from the environment's own resets."""
    return Starts(
        state=np.zeros((count, state_size)),
        chosen=np.zeros(count, bool),
        score=np.full(count, np.nan, np.float32),
        cut=np.full(count, UNCUT, np.int32),
        seed=rng.integers(2**31, size=count),
    )


def starts_at(states: Array, rng: np.random.Generator, scores: Array = np.nan) -> Starts:
    """Whole episodes from the given states."""
    count, state_size = states.shape
    return own_starts(count, state_size, rng)._replace(
        state=np.asarray(states, np.float64),
        chosen=np.ones(count, bool),
        score=np.full(count, scores, np.float32),
    )
