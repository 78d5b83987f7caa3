"""The records that pass between packages."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerRow, States

UNCUT = np.iinfo(np.int32).max
FOLDED = 61  # an excerpt folds wider observations onto this many numbers


class Origin(IntEnum):
    """How a logged transition relates to the row before it."""

    FOLLOWS = 0
    OWN = 1  # it opens an episode, from the environment's own reset
    CHOSEN = 2  # it opens an episode, from a state that was set
    RESUMES = 3  # it continues an episode whose earlier rows lie elsewhere, or were not kept


class Transitions(NamedTuple):
    """Steps, one per row. Observations are flat, and actions are in policy units."""

    obs: Array  # (rows, obs_size) float32
    action: Array  # (rows, action_width) float32: in [-1, 1], or the index of a discrete action
    reward: Array  # (rows,) float32 once it is logged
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

    def cut_at(self, steps: int) -> "Starts":
        """The same starts, for episodes of at most `steps` steps."""
        return self._replace(cut=np.full_like(self.cut, steps))


class Choice(NamedTuple):
    """A vote's result for a batch of observations."""

    action: Array  # (batch, action_width), in policy units
    member: Array  # (batch,) position in the pool; -1 for a blend of members


Record = TypeVar("Record", bound=tuple)


def transitions(
    obs: Obs,
    action: Actions,
    reward: PerRow,
    next_obs: Obs,
    terminated: PerRow,
    truncated: PerRow,
    failed: PerRow,
    origin: PerRow = Origin.FOLLOWS,
    state: States = None,
) -> Transitions:
    """Steps as a record, with no scores yet. A step that terminates is not also truncated."""
    rows, terminated = len(obs), np.asarray(terminated, bool)
    return Transitions(
        np.asarray(obs, np.float32),
        np.asarray(action, np.float32),
        np.asarray(reward),
        np.asarray(next_obs, np.float32),
        terminated,
        np.asarray(truncated, bool) & ~terminated,
        np.asarray(failed, bool),
        np.full(rows, origin, np.int8),
        np.full(rows, np.nan, np.float32),
        np.empty((rows, 0)) if state is None else np.asarray(state, np.float64),
    )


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


def one_start(seed: int, state: Array) -> Starts:
    """A whole episode from `state` or, for None, from the environment's own reset."""
    columns = () if state is None else state, state is not None, np.nan, UNCUT, seed
    return Starts(*(np.array([column]) for column in columns))


def starts_at(states: Array, rng: np.random.Generator, scores: Array = np.nan) -> Starts:
    """Whole episodes from the given states."""
    count, state_size = states.shape
    return own_starts(count, state_size, rng)._replace(
        state=np.asarray(states, np.float64),
        chosen=np.ones(count, bool),
        score=np.full(count, scores, np.float32),
    )


@dataclass(frozen=True, kw_only=True)
class TaskRecord:
    """Enough to make a registered environment again, or to ask the user for any other."""

    name: str
    registered: bool  # `name` is a Gymnasium id that makes this very environment
    episode_cap: int
    failure: Literal["none", "terminated", "built-in", "custom"]
    state_space: Literal["none", "built-in", "custom"]


@dataclass(frozen=True)
class Excerpt:
    """The first steps of an episode from a seeded reset, as rows of float64."""

    seed: int
    steps: int
    actions: bytes
    outcomes: bytes  # the observation, the reward and whether it terminated


@dataclass(frozen=True, kw_only=True)
class Identity:
    """What tells a run's simulator from another, together with the run's `variant`."""

    salt: str = ""  # empty until the variant is salted
    scalars_only: bool = False  # the variant is of format 1
    first: tuple[Excerpt, ...] = ()
    last: tuple[Excerpt, ...] = ()  # for a simulator that changes with use


def digest(text: str) -> str:
    """What stands for a value that may be a secret."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def salted(variant: Iterable[str], salt: str) -> list[str]:
    """A variant as it is stored. Its entries are `name=digest`, or the name of a wrapper."""
    parts = (entry.partition("=") for entry in variant)
    return [f"{name}={digest(salt + value)}" if sign else name for name, sign, value in parts]


class Episodes(NamedTuple):
    """How each episode went, in the order of its start."""

    returns: Array
    lengths: Array
    failed: Array
    course: Array  # a weighted sum of all that the policy saw, which copies of an episode share
