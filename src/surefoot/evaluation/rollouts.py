"""The one loop that runs a policy for whole episodes."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError
from surefoot.core.protocols import Policy
from surefoot.core.records import Choice, Starts, own_starts, starts_at, take
from surefoot.envs.simulator import Outcome, Simulator
from surefoot.evaluation.fleets import open_fleet

Distort = Callable[[Array, Array], Array]
"""`(episodes, obs) -> obs`: what the policy sees in place of the true observations."""

Watch = Callable[[Array, Array, Choice, Outcome], None]
"""`(episodes, obs, choice, outcome)`, called at each step with the episodes still running."""


class Episodes(NamedTuple):
    """How each episode went, in the order of its start."""

    returns: Array
    lengths: Array
    failed: Array
    course: Array  # a weighted sum of all that the policy saw, which copies of an episode share


def rollout(
    simulator: Simulator,
    policy: Policy,
    starts: Starts,
    *,
    allowed: Array = None,
    distort: Distort | None = None,
    watch: Watch | None = None,
) -> Episodes:
    """Run one episode from each start, until it ends, is cut, or reaches the cap.

    `allowed`, (members, episodes), gives each episode its own subset of the policy's members,
    so that many candidates are validated in one batch.
    """
    count = len(starts.seed)
    limits = np.minimum(starts.cut, simulator.record.episode_cap)
    result = Episodes(np.zeros(count), np.zeros(count, int), np.zeros(count, bool), np.zeros(count))
    weights = np.sqrt(np.arange(2, simulator.spaces.obs_size + 2))
    with closing(open_fleet(simulator, count)) as fleet:
        lanes = episodes = np.arange(begun := min(fleet.size, count))
        obs = fleet.reset(lanes, take(starts, episodes))
        while len(lanes):
            seen = distort(episodes, obs) if distort else obs
            choice = policy(seen, None if allowed is None else allowed[:, episodes])
            outcome = fleet.step(lanes, simulator.spaces.to_env(choice.action))
            result.returns[episodes] += outcome.reward
            result.lengths[episodes] += 1
            result.failed[episodes] |= outcome.failed
            result.course[episodes] += seen @ weights * np.sqrt(result.lengths[episodes])
            if watch:
                watch(episodes, obs, choice, outcome)
            obs = outcome.next_obs
            over = outcome.terminated | outcome.truncated
            over |= result.lengths[episodes] >= limits[episodes]
            if np.count_nonzero(over):
                free = lanes[over][: count - begun]
                fresh = np.arange(begun, begun := begun + len(free))
                lanes, episodes = np.append(lanes[~over], free), np.append(episodes[~over], fresh)
                obs = obs[~over]
                if len(free):
                    obs = np.concatenate([obs, fleet.reset(free, take(starts, fresh))])
    return result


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
