"""Exact answers for the gridworlds: where policies fail, and where their ideal vote does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError
from surefoot.envs.gridworld import PENALTY, TIME_LIMIT, Gridworld, as_text
from surefoot.envs.task import make_registered


class FailureMap(NamedTuple):
    """Cells by x and y. Printed, it marks with x those from which the policy fails."""

    fails: Array
    playable: Array  # an episode can begin there: no trap, no goal, and not beside a monster
    terrain: Array

    def __str__(self) -> str:
        ground = np.where(self.playable | (self.terrain != "."), self.terrain, "M")
        return as_text(np.where(self.fails, "x", ground))


def failure_map(env: str | gym.Env, policy: Any) -> FailureMap:
    """The cells from which a policy, which has SB3's `predict`, fails (Figs. 3 and 4)."""
    return _map(_world(env), exact_risks(env, policy))


def exact_risks(env: str | gym.Env, policy: Any) -> Array:
    """(time, states): whether a policy goes on to fail. States are the world's `every_state()`."""
    world = _world(env)
    return _risks(world, _actions(world, policy))


def exact_vote_map(env: str | gym.Env, policies: Sequence[Any]) -> FailureMap:
    """The map of Eq. 8's vote, when it knows every member's exact risk. Ties go to the first."""
    world = _world(env)
    proposals = np.stack([_actions(world, policy) for policy in policies])
    safest = np.stack([_risks(world, actions) for actions in proposals]).argmin(0)
    return _map(world, _risks(world, np.take_along_axis(proposals, safest, axis=0)))


def _world(env: str | gym.Env) -> Gridworld:
    world = getattr(make_registered(env) if isinstance(env, str) else env, "unwrapped", None)
    if not isinstance(world, Gridworld):
        raise SurefootError(
            f"{env} is no gridworld. Use surefoot/Gridworld-v0 or surefoot/MirroredGridworld-v0."
        )
    return world


def _actions(world: Gridworld, policy: Any) -> Array:
    states = world.every_state()
    batches = np.array_split(states, len(states) // 2048 + 1)
    actions = [policy.predict(world.observe(rows), deterministic=True)[0] for rows in batches]
    return np.concatenate(actions).astype(np.int8)


def _risks(world: Gridworld, actions: Array) -> Array:
    """Backward induction from the time limit. `actions` is (states,) or (time, states)."""
    states = world.every_state()
    moves = [world.advance(states, np.full(len(states), action)) for action in range(4)]
    successor = np.stack([world.numbers(following) for following, _, _ in moves])
    _, reward, ended = (np.stack(column) for column in zip(*moves, strict=True))
    actions = np.broadcast_to(actions, (TIME_LIMIT, len(states)))
    risks, rows = np.ones((TIME_LIMIT + 1, len(states)), bool), np.arange(len(states))
    for time in reversed(range(TIME_LIMIT)):
        taken = actions[time], rows
        later = risks[time + 1, successor[taken]]
        risks[time] = np.where(ended[taken], reward[taken] == PENALTY, later)
    return risks[:-1]


def _map(world: Gridworld, risks: Array) -> FailureMap:
    shape = world.terrain.shape
    starts = world.start_states(list(np.ndindex(shape)))
    playable = world.playable(starts).reshape(shape)
    fails = risks[0, world.numbers(starts)].reshape(shape)
    return FailureMap(fails & playable, playable, world.terrain)
