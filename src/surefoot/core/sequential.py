"""A sequential test of a failure rate and a mean return, which is valid whenever it stops.

Each episode multiplies the wealth of a gambler who bets against a limit. While the limit is not
met the game is at best fair, so the wealth ever reaches 1 / alpha with a chance of at most alpha
(Ville's inequality). The stake is split among several sizes of bet.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from surefoot.core.arrays import Array, sigmoid
from surefoot.core.records import Episodes, take
from surefoot.core.results import Decided, Interval, LimitTest
from surefoot.core.statistics import are_copies

_MOST_NEEDED = 10**12
NO_EPISODES = Episodes(np.zeros(0), np.zeros(0, int), np.zeros(0, bool), np.zeros(0))


class _Gambler(NamedTuple):
    """Bets that scores in [0, 1] have a mean above some value."""

    bets: Array  # the share of the wealth that a score of 0 loses
    stakes: Array

    def wins(self, scores: Array, counts: Array, mean: float, alpha: float) -> bool:
        factors = 1 + self.bets[:, None] * (scores / mean - 1)
        growth = scipy.special.xlogy(counts, factors).sum(axis=1)
        return bool(np.logaddexp.reduce(growth + np.log(self.stakes)) >= -math.log(alpha))

    def bound(self, scores: Array, counts: Array, alpha: float) -> float:
        """The highest mean that is ruled out, with all below it."""
        grid = 2**30
        beaten = bisect_left(
            range(1, grid), True, key=lambda i: not self.wins(scores, counts, i / grid, alpha)
        )
        return beaten / grid


# Most of the stake goes all in, which is the fastest bet on a policy that never fails.
_FOR = _Gambler(np.append(np.arange(0.5, 20) / 20, 1), np.append(np.full(20, 0.01), 0.8))
_AGAINST = _Gambler(sigmoid(np.arange(-8.0, 4)), np.full(12, 1 / 12))


class _Judged(NamedTuple):
    passed: bool
    failed: bool
    bounds: Interval
    needed: int


@dataclass(frozen=True)
class SequentialTest:
    """Passes a policy that misses a limit with a chance of at most `alpha`, however often asked.

    It fails one that meets both as seldom. Several policies are covered if their alphas add up.

    Args:
        floor: The lowest return that an episode can have, such as the worst of random actions.
            No test of a mean is valid without one, as a rare enough disaster would go unseen.
            It is lowered until no return lies further from `min_return`, on either side.
            One that is not below `min_return` says nothing, and that limit's size stands in.
    """

    max_failure_rate: float | None
    min_return: float | None
    floor: float
    alpha: float = 0.05

    @property
    def fewest(self) -> int:
        """The fewest episodes with which any policy can pass."""
        return self.judge(NO_EPISODES)["needed"] or 0

    def judge(self, episodes: Episodes) -> LimitTest:
        """The verdict on all episodes so far.

        They must be all that were begun, or those up to some start. Failing episodes end sooner,
        so the ones that have finished are no fair sample.
        """
        result = self._on(episodes)
        if not are_copies(episodes):
            return result
        # Copies of one episode bound nothing, but a miss in every one of them is a miss.
        verdict: Decided = "failed" if result["verdict"] == "failed" else "undecided"
        one = self._on(take(episodes, slice(1)))
        return one | {"verdict": verdict, "identical": True, "needed": None}

    def _on(self, episodes: Episodes) -> LimitTest:
        returns, rate, least = episodes.returns, self.max_failure_rate, self.min_return
        judged, failure_bounds, return_bounds, return_range = [], None, None, None
        if rate is not None:
            judged.append(self._judge(1.0 - episodes.failed, 1 - rate, 1.0))
            failure_bounds = 1 - judged[-1].bounds[1], 1 - judged[-1].bounds[0]
        if least is not None:
            below = least - self.floor if self.floor < least else abs(least) or 1.0
            reach = float(np.max(abs(returns - least), initial=below))
            scores = 0.5 + (returns - least) / reach / 2
            best = scores.max(initial=0)
            judged.append(self._judge(scores, 0.5, best if best > 0.5 else 1.0))
            low, high = (least + reach * (2 * bound - 1) for bound in judged[-1].bounds)
            return_bounds, return_range = (low, high), (least - reach, least + reach)
        verdict: Decided = "undecided"
        if any(each.failed for each in judged):
            verdict = "failed"
        elif judged and all(each.passed for each in judged):
            verdict = "passed"
        return {
            "verdict": verdict,
            "max_failure_rate": rate,
            "min_return": least,
            "alpha": self.alpha,
            "episodes": len(returns),
            "identical": False,
            "failures": int(episodes.failed.sum()),
            "mean_return": float(returns.mean()) if len(returns) else None,
            "failure_bounds": failure_bounds,
            "return_bounds": return_bounds,
            "return_range": return_range,
            "needed": max((each.needed for each in judged), default=0),
        }

    def _judge(self, each: Array, limit: float, best: float) -> _Judged:
        scores, counts = np.unique(each, return_counts=True)
        # A pass needs both limits, but either may fail it, so they share the chance of that error.
        share = self.alpha / (2 - [self.max_failure_rate, self.min_return].count(None))

        def passes(more: int) -> bool:
            return _FOR.wins(np.append(scores, best), np.append(counts, more), limit, self.alpha)

        needed = 0 if passes(0) else bisect_left(range(_MOST_NEEDED), True, key=passes)
        failed = _AGAINST.wins(1 - scores, counts, 1 - limit, share)
        low = _FOR.bound(scores, counts, self.alpha)
        high = 1 - _AGAINST.bound(1 - scores, counts, share)
        return _Judged(needed == 0, failed, (low, high), needed)
