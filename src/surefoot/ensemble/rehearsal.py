"""Rehearsal: long episodes in a model of the log, which cost no environment step.

A discounted critic cannot see a slow drift, and a race is too short to. Where the model predicts
held-out steps well, rehearsal picks the vote's favourite and its margin.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.networks import Actor, Pool
from surefoot.core.precision import jit32
from surefoot.core.records import Origin, Transitions
from surefoot.ensemble.critic import ALWAYS, CriticVote, favouring
from surefoot.ensemble.dynamics import Dynamics, fit_dynamics
from surefoot.runs.run import Run

TRUSTED_ERROR = 0.1
MARGINS = (0.1, 0.0, ALWAYS)  # in order of preference
_EACH = 6  # episodes from own resets, from the same with noisy sensors, and from any start
_EPISODES = 3 * _EACH
_NOISE_LEVELS = np.linspace(0.2, 0.7, _EACH)  # in each coordinate's deviation
_LONGEST = 1500
_FEWEST_ROWS = 200
_CLEAR_GAIN = 0.2  # of the return: a smaller one may be the model's own error
_NEAR = 0.005  # returns within this share of the best one's size tie with it


class Script(NamedTuple):
    """A trusted model, and the episodes that every candidate plays in it."""

    model: Dynamics
    starts: Array  # (episodes, obs_size)
    noise: Array  # (steps, episodes, obs_size)


class Stage(NamedTuple):
    """A script, and the member that did best in it alone."""

    script: Script
    favourite: int


def audition(run: Run, log: Transitions, pool: Pool, rng: np.random.Generator) -> Stage | None:
    """Try each member alone. None where no model of the log can be trusted."""
    spaces = run.manifest.spaces
    if len(log.obs) < _FEWEST_ROWS or spaces.one_hot.any():
        return None
    model, error = fit_dynamics(log, spaces, rng)
    if not error <= TRUSTED_ERROR:
        return None
    script = _script(model, log, min(run.manifest.task.episode_cap, _LONGEST), rng)
    outcomes = [_members_alone(script, stack) for stack in pool.stacks]
    failures, returns = (np.concatenate(column)[::-1] for column in zip(*outcomes, strict=True))
    # Where all fail most episodes, the model is off its map, and a survivor was only lucky.
    failures = failures * (failures.min(axis=0) <= _EACH // 2)
    return Stage(script, len(pool) - 1 - _clearly_best(failures, returns))


def rehearse(stage: Stage, pool: Pool, vote: CriticVote) -> CriticVote:
    """The vote, favouring the stage's best member by the margin that does best."""
    # With no risk to avoid, switching must earn its place by return.
    margins, pick = (MARGINS, _first_best) if vote.tolerance < 1 else (MARGINS[::-1], _clearly_best)
    bonuses = [favouring(stage.favourite, len(pool), margin) for margin in margins]
    tried = replace(vote, bonus=np.repeat(np.hstack(bonuses), _EPISODES, axis=1))
    outcome = _votes(stage.script, pool, tried)
    best = bonuses[pick(*jax.device_get(outcome))]
    return CriticVote(vote.critic, best, vote.tolerance, rehearsed=True)


def _script(model: Dynamics, log: Transitions, steps: int, rng: np.random.Generator) -> Script:
    def draw(wanted: Array) -> Array:
        rows = rng.permutation(np.flatnonzero(wanted) if wanted.any() else len(wanted))
        return log.obs[np.resize(rows, _EACH)]

    own, anywhere = draw(log.origin == Origin.OWN), draw(log.origin != Origin.FOLLOWS)
    deviations = np.pad(_NOISE_LEVELS, _EACH)[:, None] * model.normaliser.scale
    noise = deviations * rng.standard_normal((steps, *deviations.shape))
    return Script(model, np.concatenate([own, own, anywhere]), noise.astype(np.float32))


def _first_best(failures: Array, returns: Array) -> int:
    """The first candidate left after keeping the safest, then those of near the highest return.

    Both are (candidates, 3). Clean own resets come first, and the other groups break ties.
    """
    left = np.ones(len(failures), bool)
    for failed, total in zip(failures.T, returns.T, strict=True):
        left &= failed == failed[left].min()
        left &= total >= total[left].max() - _NEAR * abs(total[left].max())
    return int(np.argmax(left))


def _clearly_best(failures: Array, returns: Array) -> int:
    """The best candidate if, in some group, it is safer than the first or clearly gains. Else 0."""
    best = _first_best(failures, returns)
    gains = returns[best] - returns[0] > _CLEAR_GAIN * np.abs(returns[0])
    return best if np.any(gains | (failures[best] < failures[0])) else 0


def _play(script: Script, act: Callable[[Array], Array], candidates: int) -> tuple[Array, Array]:
    """Each candidate's failed episodes and mean return, for each group of episodes."""

    def step(carry: tuple[Array, ...], noise: Array) -> tuple[tuple[Array, ...], None]:
        obs, running, failed, total = carry
        step = script.model(obs, act(obs + jnp.tile(noise, (candidates, 1))))
        failed, total = failed | (running & step.failed), total + running * step.reward
        return (step.next_obs, running & ~step.terminated, failed, total), None

    obs = jnp.tile(script.starts, (candidates, 1))
    running = jnp.ones(len(obs), bool)
    first = obs, running, ~running, jnp.zeros(len(obs))
    (*_, failed, total), _ = jax.lax.scan(step, first, script.noise)
    groups = candidates, -1, _EACH
    return failed.reshape(groups).sum(2), total.reshape(groups).mean(2)


@jit32
def _members_alone(script: Script, stack: Actor) -> tuple[Array, ...]:
    members = len(stack.normaliser.mean)

    def act(obs: Array) -> Array:
        return stack(obs.reshape(members, *script.starts.shape)).reshape(len(obs), -1)

    return _play(script, act, members)


@jit32
def _votes(script: Script, pool: Pool, vote: CriticVote) -> tuple[Array, ...]:
    def act(obs: Array) -> Array:
        return vote(obs, pool.propose(obs), None).action

    return _play(script, act, len(MARGINS))
