"""Rehearsal: long episodes in a model of the log, which cost no environment step.

A discounted critic cannot see a slow drift, and a race is too short to. Where the model predicts
held-out steps well, rehearsal picks the vote's favourite and its margin.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.networks import Actor, Pool
from surefoot.core.records import Origin, Transitions
from surefoot.ensemble.critic import CriticVote, favouring
from surefoot.ensemble.dynamics import Dynamics, fit_dynamics
from surefoot.runs.run import Run

TRUSTED_ERROR = 0.1
MARGINS = (0.1, 0.0, 1e6)  # in order of preference; with the last, the favourite always acts
_EPISODES = 12
_LONGEST = 1500
_FEWEST_ROWS = 200
_NEAR = 0.005  # returns within this share of the best one's size tie with it


class Stage(NamedTuple):
    """A trusted model, where episodes begin in it, and the member that did best there alone."""

    model: Dynamics
    starts: Array
    horizon: int
    favourite: int


def audition(run: Run, log: Transitions, pool: Pool, rng: np.random.Generator) -> Stage | None:
    """Try each member alone. None where no model of the log can be trusted."""
    spaces = run.manifest.spaces
    if len(log.obs) < _FEWEST_ROWS or spaces.one_hot.any():
        return None
    model, error = fit_dynamics(log, spaces, rng)
    if not error <= TRUSTED_ERROR:
        return None
    starts, horizon = _starts(log, rng), min(run.manifest.task.episode_cap, _LONGEST)
    outcomes = [_members_alone(model, stack, starts, horizon) for stack in pool.stacks]
    failures, returns = (np.concatenate(column)[::-1] for column in zip(*outcomes, strict=True))
    return Stage(model, starts, horizon, len(pool) - 1 - _first_best(failures, returns))


def rehearse(stage: Stage, pool: Pool, vote: CriticVote) -> CriticVote:
    """The vote, favouring the stage's best member by the margin that does best."""
    bonuses = [favouring(stage.favourite, len(pool), margin) for margin in MARGINS]
    tried = replace(vote, bonus=np.repeat(np.hstack(bonuses), _EPISODES, axis=1))
    outcome = _votes(stage.model, pool, tried, stage.starts, stage.horizon)
    best = bonuses[_first_best(*jax.device_get(outcome))]
    return CriticVote(vote.critic, best, vote.tolerance, rehearsed=True)


def _starts(log: Transitions, rng: np.random.Generator) -> Array:
    """Half from the environment's own resets, and half from wherever episodes began."""
    halves = []
    for wanted in (log.origin == Origin.OWN, log.origin != Origin.FOLLOWS):
        rows = rng.permutation(np.flatnonzero(wanted) if wanted.any() else len(wanted))
        halves.append(log.obs[np.resize(rows, _EPISODES // 2)])
    return np.concatenate(halves)


def _first_best(failures: Array, returns: Array) -> int:
    """The first candidate left after keeping the safest, then those of near the highest return.

    Both are (candidates, 2). The environment's own resets come first, and other starts break ties.
    """
    left = np.ones(len(failures), bool)
    for failed, total in zip(failures.T, returns.T, strict=True):
        left &= failed == failed[left].min()
        left &= total >= total[left].max() - _NEAR * abs(total[left].max())
    return int(np.argmax(left))


def _play(
    model: Dynamics, act: Callable[[Array], Array], starts: Array, candidates: int, horizon: int
) -> tuple[Array, Array]:
    """Each candidate's failed episodes and mean return, for each half of the starts."""

    def step(_: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        obs, running, failed, total = carry
        step = model(obs, act(obs))
        failed, total = failed | (running & step.failed), total + running * step.reward
        return step.next_obs, running & ~step.terminated, failed, total

    obs = jnp.tile(starts, (candidates, 1))
    running = jnp.ones(len(obs), bool)
    *_, failed, total = jax.lax.fori_loop(
        0, horizon, step, (obs, running, ~running, jnp.zeros(len(obs)))
    )
    return failed.reshape(candidates, 2, -1).sum(2), total.reshape(candidates, 2, -1).mean(2)


@partial(jax.jit, static_argnums=3)
def _members_alone(model: Dynamics, stack: Actor, starts: Array, horizon: int) -> tuple[Array, ...]:
    members = len(stack.normaliser.mean)

    def act(obs: Array) -> Array:
        return stack(obs.reshape(members, *starts.shape)).reshape(len(obs), -1)

    return _play(model, act, starts, members, horizon)


@partial(jax.jit, static_argnums=4)
def _votes(
    model: Dynamics, pool: Pool, vote: CriticVote, starts: Array, horizon: int
) -> tuple[Array, ...]:
    def act(obs: Array) -> Array:
        return vote(obs, pool.propose(obs), None).action

    return _play(model, act, starts, len(MARGINS), horizon)
