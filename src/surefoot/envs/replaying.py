"""Telling simulators apart by what they do, where reading them shows no difference."""

import pickle
import random
from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.task_record import Excerpt, Identity
from surefoot.envs.excerpts import outcome_row
from surefoot.envs.inspection import wrappers
from surefoot.envs.simulator import Simulator

_REPEATS = 2  # of a replay that went differently, to see whether chance did that
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def acts_differently(
    simulator: Simulator, identity: Identity, make_twin: Callable[[], Simulator]
) -> bool:
    """Whether the run's excerpts go another way, for a reason other than chance or wear."""
    seen = _replay(simulator, identity.first)
    if _matches(seen, identity.first):
        return False
    drawn = _generators(simulator)
    for _ in range(_REPEATS):
        again = _replay(simulator, identity.first)
        if not np.array_equal(again, seen) or _generators(simulator) != drawn:
            return False
    if not simulator.owns_env:
        worn = simulator.used and identity.last
        return not (worn and _matches(_replay(simulator, identity.last), identity.last))
    with closing(make_twin()) as twin:  # each copy may draw its parameters as it is made
        twin.spaces, twin.owns_env = simulator.spaces, twin.base is not simulator.base
        again = _replay(twin, identity.first)
    simulator.steps += twin.steps
    simulator.resets += twin.resets
    return np.array_equal(again, seen)


def _replay(simulator: Simulator, excerpts: Sequence[Excerpt]) -> Array:
    part, rows = simulator.spaces.action, []
    for excerpt in excerpts:
        simulator.reset(excerpt.seed)
        actions = np.frombuffer(excerpt.actions, "<f8").reshape(-1, *part.shape).astype(part.dtype)
        stored = np.frombuffer(excerpt.outcomes, "<f8").reshape(excerpt.steps, -1).copy()
        for index, action in enumerate(actions.tolist() if part.categories else actions):
            outcome = simulator.step(action)
            stored[index] = outcome_row(*outcome[:3])
            if outcome.terminated or outcome.truncated:
                break  # an early end shows in its own row, and a time limit is no difference
        rows.append(stored)
    return np.concatenate(rows)


def _matches(seen: Array, excerpts: Sequence[Excerpt]) -> bool:
    """Equality, up to the rounding that another machine may bring."""
    stored = np.frombuffer(b"".join(excerpt.outcomes for excerpt in excerpts), "<f8")
    return np.allclose(seen, stored.reshape(seen.shape), 1e-5, 1e-4 * np.ptp(seen, axis=0) + 1e-12)


def _generators(simulator: Simulator) -> bytes:
    """The state of the generators within reach. One that `reset` does not seed moves on."""
    layers = (*wrappers(simulator.env), simulator.base)
    own = [v for layer in layers for v in vars(layer).values() if type(v) in _GENERATORS]
    return pickle.dumps([np.random.get_state(), random.getstate(), own])
