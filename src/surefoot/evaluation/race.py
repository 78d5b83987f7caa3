"""A paired race between two policies, inside a budget of steps."""

from typing import Any

import numpy as np
from scipy.special import bdtr

from surefoot.core.arrays import Array
from surefoot.core.protocols import Policy
from surefoot.core.records import join, take
from surefoot.envs.simulator import Simulator
from surefoot.evaluation.rollouts import Episodes, can_start_wide, draw_starts, rollout
from surefoot.evaluation.statistics import paired_difference

_PAIRS = 8  # episodes are cut so that the budget holds at least this many pairs
_SHORTEST = 10
_MOST_PAIRS = 200

NO_RACE: dict[str, Any] = {
    "pairs": 0,
    "horizon": 0,
    "wide": False,
    "steps": 0,
    "difference": None,
    "interval": None,
    "failures": [0, 0],
    "verdict": "undecided",
}


def race(
    simulator: Simulator,
    challenger: Policy,
    holder: Policy,
    budget: int,
    rng: np.random.Generator,
    visited: Array = (),
) -> dict[str, Any]:
    """Compare short episodes from shared starts, which are wide where the state can be set."""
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
    result = NO_RACE | {"horizon": horizon, "wide": wide, "steps": spent}
    return result | judge(*map(join, zip(*rounds, strict=True))) if rounds else result


def judge(challenger: Episodes, holder: Episodes) -> dict[str, Any]:
    """Failures decide where a sign test tells them apart, and otherwise the returns do."""
    result = paired_difference(challenger.returns, holder.returns)
    differ = challenger.failed != holder.failed
    lost, won = int(challenger.failed[differ].sum()), int(holder.failed[differ].sum())
    if bdtr(min(lost, won), lost + won, 0.5) < 0.05:
        result["verdict"] = "better" if won > lost else "worse"
    failures = [int(side.failed.sum()) for side in (challenger, holder)]
    return result | {"pairs": len(differ), "failures": failures}
