"""A log for models that came without one."""

from collections.abc import Callable

import numpy as np

from surefoot.core.arrays import Array, clip
from surefoot.core.records import Choice, Transitions, join
from surefoot.envs.rollouts import can_start_wide, draw_starts, record_episodes
from surefoot.envs.simulator import Simulator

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

    episodes: list[Transitions] = []
    while steps:  # episodes that end early leave steps over
        horizon = min(simulator.record.episode_cap, _WIDE_HORIZON if wide else steps, steps)
        starts = draw_starts(simulator, steps // horizon, rng, wide).cut_at(horizon)
        chosen = starts.chosen & (rng.random(len(starts.seed)) < _WIDE_SHARE)
        played = record_episodes(simulator, explore, starts._replace(chosen=chosen))
        episodes += played
        steps -= sum(len(rows.obs) for rows in played)
    return join(episodes)
