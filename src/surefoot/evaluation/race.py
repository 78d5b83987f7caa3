"""A paired race between two policies, inside a budget of steps."""

from typing import Any

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.protocols import Policy
from surefoot.core.records import join, take
from surefoot.envs.simulator import Simulator
from surefoot.evaluation.rollouts import can_start_wide, draw_starts, rollout
from surefoot.evaluation.statistics import paired_difference

_PAIRS = 8  # episodes are cut so that the budget holds at least this many pairs
_SHORTEST = 10
_MOST_PAIRS = 200


def race(
    simulator: Simulator,
    challenger: Policy,
    holder: Policy,
    budget: int,
    rng: np.random.Generator,
    visited: Array = (),
) -> dict[str, Any]:
    """Compare returns over short episodes from shared starts, wide where the state can be set."""
    horizon = min(simulator.record.episode_cap, max(budget // (2 * _PAIRS), _SHORTEST))
    wide = can_start_wide(simulator, visited)
    starts = draw_starts(simulator, _MOST_PAIRS, rng, wide, visited)
    starts = starts._replace(cut=np.full_like(starts.cut, horizon))
    rounds, pairs, spent = [], 0, 0
    # Episodes that end early leave steps over, which pay for further pairs.
    while (count := min((budget - spent) // (2 * horizon), _MOST_PAIRS - pairs)) > 0:
        shared = take(starts, slice(pairs, pairs := pairs + count))
        rounds.append([rollout(simulator, policy, shared) for policy in (challenger, holder)])
        spent += sum(int(side.lengths.sum()) for side in rounds[-1])
    result = {"pairs": pairs, "horizon": horizon, "wide": wide, "steps": spent}
    if not rounds:
        return result | {"difference": None, "interval": None, "verdict": "undecided"}
    first, second = (join(side) for side in zip(*rounds, strict=True))
    return result | paired_difference(first.returns, second.returns)
