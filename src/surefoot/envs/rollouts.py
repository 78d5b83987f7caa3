"""The one loop that runs a policy for whole episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerMember, PerRow
from surefoot.core.errors import SurefootError
from surefoot.core.protocols import Policy
from surefoot.core.records import (
    Choice,
    Episodes,
    Starts,
    Transitions,
    join,
    one_start,
    own_starts,
    starts_at,
    take,
)
from surefoot.envs.copies import vectorised
from surefoot.envs.simulator import Simulator
from surefoot.envs.vector import VectorEnv

Watch = Callable[[PerRow, Transitions], bool | None]
"""`(episodes, rows)`, called after each step of the episodes still running. True stops them all."""


def rollout(
    env: VectorEnv | Simulator,
    policy: Policy,
    starts: Starts,
    *,
    allowed: PerMember = None,
    watch: Watch | None = None,
) -> Episodes:
    """Run one episode from each start, in order, until it ends, is cut, or reaches the cap.

    `allowed`, (members, episodes), gives each episode its own subset of the policy's members,
    so that many candidates are tried in one batch.
    """
    count = len(starts.seed)
    if isinstance(env, Simulator):
        with vectorised(env, count) as copies:
            return rollout(copies, policy, starts, allowed=allowed, watch=watch)
    result = Episodes(np.zeros(count), np.zeros(count, int), np.zeros(count, bool), np.zeros(count))
    weights = np.sqrt(np.arange(2, env.spaces.obs_size + 2))
    envs = episodes = np.arange(begun := min(env.size, count))
    env.reset(envs, take(starts, episodes))
    while len(envs):
        obs = env.observe(envs)
        rows = env.step(envs, policy(obs, None if allowed is None else allowed[:, episodes]).action)
        result.returns[episodes] += rows.reward
        result.lengths[episodes] = lengths = result.lengths[episodes] + 1
        result.failed[episodes] |= rows.failed
        result.course[episodes] += obs @ weights * np.sqrt(lengths)
        if watch and watch(episodes, rows):
            break
        if np.count_nonzero(over := rows.terminated | rows.truncated):
            free = envs[over][: count - begun]
            fresh = np.arange(begun, begun := begun + len(free))
            envs, episodes = np.append(envs[~over], free), np.append(episodes[~over], fresh)
            if len(free):
                env.reset(free, take(starts, fresh))
    return result


def record_episodes(
    env: VectorEnv | Simulator,
    policy: Policy,
    starts: Starts,
    keep: Callable[[Transitions], Any] = lambda rows: rows,
) -> list[Any]:
    """Each episode's transitions, or the record that `keep` makes of them."""
    steps: list[tuple[PerRow, Any]] = []
    played = rollout(env, policy, starts, watch=lambda of, rows: steps.append((of, keep(rows))))
    episodes, kept = zip(*steps, strict=True)
    rows, order = join(kept), np.argsort(np.concatenate(episodes), kind="stable")
    return [take(rows, own) for own in np.split(order, np.cumsum(played.lengths)[:-1])]


def play(
    env: VectorEnv,
    seed: int,
    state: Array,
    actions: Actions,
    until: Callable[[Transitions], Any] = lambda row: False,
) -> Transitions:
    """One episode of given actions, from `state` or, for None, from the seed's own reset."""
    rows: list[Transitions] = []

    def scripted(obs: Obs, allowed: PerMember = None) -> Choice:
        return Choice(actions[[len(rows)]], None)

    def watch(_: PerRow, row: Transitions) -> bool:
        rows.append(row)
        return bool(until(row))

    rollout(env, scripted, one_start(seed, state).cut_at(len(actions)), watch=watch)
    return join(rows)


def draw_starts(
    simulator: Simulator, count: int, rng: np.random.Generator, wide: bool, visited: Array = ()
) -> Starts:
    """Starts from the environment's own resets, or wide ones: from its box, else from `visited`."""
    if not wide:
        return own_starts(count, 0, rng)
    if not can_start_wide(simulator, visited):
        raise SurefootError(
            f"Wide starts need a state space with bounds, or a log of visited states, and "
            f"{simulator.record.name} has neither. Declare a `state_space`, or use its own resets."
        )
    assert simulator.state_space is not None
    return starts_at(simulator.state_space.sample(count, rng, visited), rng)


def can_start_wide(simulator: Simulator, visited: Array = ()) -> bool:
    """Whether there is a box to draw starts from, or snapshots to restore."""
    space = simulator.state_space
    return space is not None and (space.has_box or np.size(visited) > 0)
