"""A paired race between two policies, inside a budget of steps."""

import numpy as np
import scipy

from surefoot.core.arrays import States
from surefoot.core.protocols import Policy
from surefoot.core.records import Episodes, join, take
from surefoot.core.results import Race
from surefoot.core.statistics import paired_difference
from surefoot.envs.rollouts import can_start_wide, draw_starts, rollout
from surefoot.envs.simulator import Simulator

_PAIRS = 8  # episodes are cut so that the budget holds at least this many pairs
_SHORTEST = 10
_MOST_PAIRS = 200
_BEHIND, _AHEAD = 0.05, 0.01  # of the holder's return

NO_RACE: Race = {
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
    visited: States = (),
) -> tuple[Race, int]:
    """Compare short episodes from shared starts, which are wide where the state can be set.

    Those miss a slow fall, so the challenger first plays one long episode from an own reset.
    Returns the result, and how many episodes it took.
    """
    cap, spent, played = simulator.record.episode_cap, 0, []
    horizon = min(cap, max(budget // (2 * _PAIRS), _SHORTEST))
    if (long := min(cap, budget // 3)) > horizon:
        start = draw_starts(simulator, 1, rng.spawn(1)[0], wide=False).cut_at(long)
        played = [rollout(simulator, challenger, start)]
        if played[0].failed[0]:
            played.append(rollout(simulator, holder, start))
        spent = int(join(played).lengths.sum())
        if not played[-1].failed[0] and len(played) == 2:
            return judge(*played) | {"horizon": long, "steps": spent, "verdict": "worse"}, 2
    wide = can_start_wide(simulator, visited)
    starts = draw_starts(simulator, _MOST_PAIRS, rng, wide, visited).cut_at(horizon)
    rounds, pairs = [], 0
    # Episodes that end early leave steps over, which pay for further pairs.
    while (count := min((budget - spent) // (2 * horizon), _MOST_PAIRS - pairs)) > 0:
        shared = take(starts, slice(pairs, pairs := pairs + count))
        rounds.append([rollout(simulator, policy, shared) for policy in (challenger, holder)])
        spent += sum(int(side.lengths.sum()) for side in rounds[-1])
    result = judge(*map(join, zip(*rounds, strict=True))) if rounds else NO_RACE
    return result | {"horizon": horizon, "wide": wide, "steps": spent}, len(played) + 2 * pairs


def outright_race(
    simulator: Simulator, challenger: Policy, holder: Policy, budget: int, rng: np.random.Generator
) -> Race:
    """Episodes from shared own resets, as long as the budget allows. A tie goes to the holder.

    They are too few for an interval, so the challenger must fail less, or else clearly earn more.
    """
    horizon = min(simulator.record.episode_cap, budget // 2)
    rounds, pairs, longest = [], 0, 1
    # Episodes that end early leave steps over, which pay for further pairs.
    while (cut := min(horizon, budget // 2)) >= longest and pairs < _MOST_PAIRS:
        count = min(budget // 2 // cut, _MOST_PAIRS - pairs)
        starts = draw_starts(simulator, count, rng, wide=False).cut_at(cut)
        rounds.append([rollout(simulator, policy, starts) for policy in (challenger, holder)])
        lengths = join(rounds[-1]).lengths
        budget, pairs = budget - int(lengths.sum()), pairs + count
        longest = max(longest, int(lengths.max()))
    if not rounds:
        return NO_RACE.copy()
    played = [*map(join, zip(*rounds, strict=True))]
    (lost, earned), (held, had) = ((side.failed.sum(), side.returns.sum()) for side in played)
    wins = lost < held or (lost == held and earned - had > _AHEAD * abs(had))
    result = judge(*played) | {"horizon": horizon, "steps": int(join(played).lengths.sum())}
    return result | {"verdict": "better" if wins else "worse"}


def judge(challenger: Episodes, holder: Episodes) -> Race:
    """Failures decide where a sign test tells them apart, and otherwise the returns do."""
    result = paired_difference(challenger.returns, holder.returns)
    differ = challenger.failed != holder.failed
    lost, won = int(challenger.failed[differ].sum()), int(holder.failed[differ].sum())
    # A short race seldom shows a loss for certain, and the holder is the safer bet.
    if (result["difference"] or 0) < -_BEHIND * abs(holder.returns.mean()) and won <= lost:
        result["verdict"] = "worse"
    if scipy.special.bdtr(min(lost, won), lost + won, 0.5) < 0.05:
        result["verdict"] = "better" if won > lost else "worse"
    failures = [int(side.failed.sum()) for side in (challenger, holder)]
    return {**NO_RACE, **result, "pairs": len(differ), "failures": failures}
