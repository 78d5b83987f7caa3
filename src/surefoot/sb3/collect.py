"""A log for models that came without one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from surefoot.core.arrays import Array, clip
from surefoot.core.records import Choice, Origin, Starts, Transitions, join, take
from surefoot.envs.simulator import Outcome, Simulator
from surefoot.evaluation.rollouts import can_start_wide, draw_starts, rollout
from surefoot.sb3.rows import stateless_rows

_WIDE_SHARE = 0.7
_WIDE_HORIZON = 200
_RANDOM_SHARE = 0.2  # the vote's critic must see what other actions would have done
_ACTION_NOISE = 0.1


def collect(
    simulator: Simulator, act: Callable[[Array], Array], steps: int, rng: np.random.Generator
) -> Transitions:
    """Exactly `steps` steps of an exploring `act`, mostly from wide starts where there is a box."""
    spaces, wide = simulator.spaces, can_start_wide(simulator)

    def explore(obs: Array, allowed: Array = None) -> Choice:
        action = act(obs)
        if not spaces.discrete:
            action = clip(
                action + rng.normal(0, _ACTION_NOISE, action.shape), *spaces.action_bounds
            )
        forced = rng.random((len(obs), 1)) < _RANDOM_SHARE
        action = np.where(forced, spaces.random_actions(len(obs), rng), action)
        return Choice(np.asarray(action, np.float32), np.zeros(len(obs), int))

    pieces = []
    while steps:  # episodes that end early leave steps over
        horizon = min(simulator.record.episode_cap, _WIDE_HORIZON if wide else steps, steps)
        starts = draw_starts(simulator, steps // horizon, rng, wide)
        starts = starts._replace(
            chosen=starts.chosen & (rng.random(len(starts.seed)) < _WIDE_SHARE),
            cut=np.full_like(starts.cut, horizon),
        )
        pieces.append(_logged(simulator, explore, starts))
        steps -= len(pieces[-1].obs)
    return join(pieces)


def _logged(simulator: Simulator, policy: Any, starts: Starts) -> Transitions:
    seen = []

    def watch(episodes: Array, obs: Array, choice: Choice, result: Outcome) -> None:
        next_obs, reward, terminated, _, failed = result
        seen.append((episodes, obs, choice.action, reward, next_obs, terminated, failed))

    lengths = rollout(simulator, policy, starts, watch=watch).lengths
    episode, obs, action, reward, next_obs, terminated, failed = map(
        np.concatenate, zip(*seen, strict=True)
    )
    blank = np.zeros(len(obs))
    rows = stateless_rows(obs, action, reward, next_obs, terminated, blank, failed, blank)
    rows, ends = take(rows, np.argsort(episode, kind="stable")), np.cumsum(lengths)
    rows.truncated[ends - 1] = ~rows.terminated[ends - 1]
    rows.origin[ends - lengths] = np.where(starts.chosen, Origin.CHOSEN, Origin.OWN)
    return rows
