"""A few steps of a run, whose replay tells simulators apart where reading them cannot."""

import pickle
import random
from collections.abc import Sequence

import numpy as np

from surefoot.core.arrays import Actions, Array
from surefoot.core.records import FOLDED, Excerpt, Identity
from surefoot.envs.identity.parameters import PICKS, drawn_at_birth
from surefoot.envs.inspection import wrappers
from surefoot.envs.rollouts import play
from surefoot.envs.simulator import Simulator
from surefoot.envs.vector import GymVectorEnv

STEPS = 20
_REPEATS = 2  # of a replay that went differently, to see whether chance did that
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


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


def acts_differently(simulator: Simulator, identity: Identity) -> bool:
    """Whether the run's excerpts go another way, for a reason other than chance or wear."""
    seen = _replay(simulator, identity.first)
    if _matches(seen, identity.first):
        return False
    layers = (*wrappers(simulator.env), simulator.base)
    born = {name for layer in layers for name in drawn_at_birth(type(layer))}
    # A new copy shows such draws, unless there can be none or it may well pick the same.
    if born & PICKS or (born and not simulator.owns_env):
        return False
    drawn = _generators(simulator)
    for _ in range(_REPEATS):
        again = _replay(simulator, identity.first)
        if not np.array_equal(again, seen) or _generators(simulator) != drawn:
            return False
    if not (simulator.owns_env and simulator.reopen):
        worn = simulator.used and identity.last
        return not (worn and _matches(_replay(simulator, identity.last), identity.last))
    simulator.renew()  # each copy may draw its parameters as it is made
    return np.array_equal(_replay(simulator, identity.first), seen)


class _StoredActions(GymVectorEnv):
    """An excerpt's actions are the simulator's own, which policy units would round."""

    def to_env(self, actions: Actions) -> Array:
        return actions.reshape(-1, *self.spaces.action.shape).astype(self.spaces.action.dtype)


def _replay(simulator: Simulator, excerpts: Sequence[Excerpt]) -> Array:
    seen: list[Array] = []
    for excerpt in excerpts:
        actions, outcomes = (
            np.frombuffer(data, "<f8").reshape(excerpt.steps, -1)
            for data in (excerpt.actions, excerpt.outcomes)
        )
        rows = play(_StoredActions(simulator), excerpt.seed, None, actions)
        # An early end shows in its own row, and a time limit is no difference.
        seen += map(outcome_row, rows.next_obs, rows.reward, rows.terminated)
        seen += list(outcomes[len(rows.obs) :])
    return np.array(seen)


def _matches(seen: Array, excerpts: Sequence[Excerpt]) -> bool:
    """Equality, up to the rounding that another machine may bring."""
    stored = np.frombuffer(b"".join(excerpt.outcomes for excerpt in excerpts), "<f8")
    return np.allclose(seen, stored.reshape(seen.shape), 1e-5, 1e-4 * np.ptp(seen, axis=0) + 1e-12)


def _generators(simulator: Simulator) -> bytes:
    """The state of the generators within reach. One that `reset` does not seed moves on."""
    layers = (*wrappers(simulator.env), simulator.base)
    own = [v for layer in layers for v in vars(layer).values() if type(v) in _GENERATORS]
    return pickle.dumps([np.random.get_state(), random.getstate(), own])
