"""Finding the level of a perturbation at which a controller breaks.

A few dozen episodes cannot show a rise of 5% at any one level. So two rising curves are fitted to
all levels at once, one to the failures and one to the lost return, by Bayes' rule on a grid. Each
is logistic in the logarithm of the level. New levels are drawn from what is believed so far.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from surefoot.core.arrays import Array, PerRow, sigmoid
from surefoot.core.records import Episodes, join
from surefoot.core.results import BreakingPoint
from surefoot.core.sequential import NO_EPISODES

MORE_FAILURES = 0.05
LOST_RETURN = 0.2  # of the return over random actions'

_STEP = 0.04  # of the grid, in the logarithm of the level
_SLOPES = np.geomspace(0.8, 48, 11, dtype="f4")[:, None]
_SLOPE_PRIOR = np.exp(-(np.log(_SLOPES[:, 0] / 3) ** 2) / 4)
_NOMINAL = np.array([0.0005, 0.005, 0.02, 0.05, 0.1, 0.17, 0.26, 0.37, 0.5, 0.65, 0.8], "f4")
_NOMINAL_PRIOR = np.log([16, 3, *[1] * 9])  # most controllers that are tested seldom fail
_MOST_FAILURES = np.array([0.3, 0.55, 0.995], "f4")[:, None]  # of those that could be added
_MOST_LOST = np.array([0.35, 0.6, 1, 2, 8], "f4")
_TRUST = 0.7  # in the returns, whose variances are only estimated
_NEIGHBOURS = 21  # episodes of similar levels, over which the variance of the return is taken
_TIGHT = 1.25  # an interval's ends, at which more episodes are better spent elsewhere


class Scale(NamedTuple):
    """The levels of one kind that may be tried."""

    lowest: float
    ordinary: float
    highest: float
    whole: bool = False


class Baseline(NamedTuple):
    """Episodes with no perturbation, and their return over random actions' if there is any."""

    episodes: Episodes
    gain: float | None
    has_failure_rule: bool


class Search:
    """One kind's episodes so far. Its n-th has the start of the baseline's n-th."""

    def __init__(self, scale: Scale, rng: np.random.Generator) -> None:
        self.scale, self._rng = scale, rng
        self.levels, self.episodes = np.zeros(0), NO_EPISODES
        self.ended = False  # by its caller
        ends = math.log(scale.lowest) - 1, math.log(scale.highest) + 2
        self._grid = np.arange(*ends, _STEP, dtype="f4") + _STEP / 2
        self._evidence: Array = 0.0  # of the failures: (grid, slopes, plateaus, nominal rates)
        self._beliefs: dict[str, Array] = {}  # for each cause: (grid, slopes)

    def propose(self, count: int) -> PerRow:
        """Levels a little above the breaking point, where episodes say the most about it."""
        low, ordinary, high, whole = self.scale
        if not self._beliefs:
            levels = np.geomspace(ordinary / 2, min(ordinary * 8, high), count)
        else:
            points, aims = np.full(count, np.inf), np.zeros(count)
            for cause, belief in self._beliefs.items():
                cells = self._rng.choice(belief.size, count, p=belief.ravel())
                point, slope = np.unravel_index(cells, belief.shape)
                odds = self._rng.uniform(*(0, 3) if cause == "failures" else (-1, 1), count)
                aim = self._grid[point] + odds / _SLOPES[slope, 0]
                aims = np.where(self._grid[point] < points, aim, aims)
                points = np.minimum(points, self._grid[point])
            # An extreme level may upset the simulator, so it is approached by degrees.
            levels = np.minimum(np.exp(aims), 4 * self.levels.max())
        rungs = np.round(levels) if whole else 2 ** (np.round(6 * np.log2(levels)) / 6)
        return np.array([*map(_rounded, np.clip(rungs, low, high))])

    def add(self, levels: PerRow, episodes: Episodes) -> None:
        """Take in more episodes."""
        self.levels, self.episodes = np.append(self.levels, levels), join([self.episodes, episodes])
        room = np.maximum(_MOST_FAILURES * (1 - _NOMINAL), 1.1 * MORE_FAILURES)
        for level in np.unique(levels):
            rise = self._rise(level)[..., None] + scipy.special.logit(MORE_FAILURES / room)
            rate, failed = _NOMINAL + room * sigmoid(rise), episodes.failed[levels == level]
            self._evidence = self._evidence + _log_likelihood(rate, failed)

    def fit(self, baseline: Baseline) -> None:
        """Bring the beliefs up to date."""
        self._beliefs = {}
        if baseline.has_failure_rule:
            nominal = _log_likelihood(_NOMINAL, baseline.episodes.failed)
            self._beliefs["failures"] = _belief(self._evidence + nominal + _NOMINAL_PRIOR)
        if baseline.gain:
            nominal, count = baseline.episodes.returns, len(self.levels)
            paired = np.append(nominal, np.full(count, nominal.mean()))[:count]
            lost = np.clip((paired - self.episodes.returns) / baseline.gain, -100, 100)
            self._beliefs["return"] = _belief(_TRUST * self._evidence_of(lost))

    @property
    def settled(self) -> bool:
        """Whether more episodes would add little."""
        if self.ended or not self._beliefs:
            return self.ended
        low, high = (min(level, self.scale.highest) for level in self._quantiles(0.025, 0.975))
        return high <= _TIGHT * low

    def result(self) -> BreakingPoint:
        """The lower of the two curves' breaking points."""
        least, most = float(self.levels.min()), float(self.levels.max())
        low, level, high = self._quantiles(0.025, 0.5, 0.975)
        at = min(int(np.searchsorted(self._grid, math.log(level))), len(self._grid) - 1)
        cause: Any = max(self._beliefs, key=lambda cause: round(self._chance(cause)[at], 1))
        point: BreakingPoint = {
            "status": "found",
            "level": level,
            "interval": (
                min(low, most) * (low >= self.scale.lowest),
                high if high <= most else None,
            ),
            "cause": cause,
            "margin": _rounded(max(level, least) / self.scale.ordinary),
            "tried": (least, most),
            "episodes": len(self.levels),
        }
        if level > most:
            return point | {"status": "never", "level": None, "cause": None, "margin": None}
        return point | {"status": "below", "level": least} if level < least else point

    def _rise(self, level: float) -> Array:
        return _SLOPES * (np.float32(math.log(level)) - self._grid[:, None, None])

    def _evidence_of(self, lost: PerRow) -> Array:
        """Weighted least squares, with the variances that neighbouring episodes show."""
        order = np.argsort(self.levels, kind="stable")
        levels, lost = self.levels[order], lost[order]
        jumps = np.diff(lost, prepend=lost[min(1, len(lost) - 1)]) ** 2 / 2
        nearby = scipy.ndimage.uniform_filter1d(
            jumps, max(_NEIGHBOURS, len(lost) // 2), mode="mirror"
        )
        # A rare fall may not have been seen yet.
        variances = nearby + LOST_RETURN / min(len(lost), _NEIGHBOURS) + 0.05 * lost**2 * (lost > 1)
        evidence: Array = 0.0
        for level in np.unique(levels):
            own = levels == level
            rise = self._rise(level) + scipy.special.logit(LOST_RETURN / _MOST_LOST)
            error = _MOST_LOST * sigmoid(rise) - float(lost[own].mean())
            evidence = evidence - error**2 * float(own.sum() / variances[own].mean() / 2)
        return evidence

    def _chance(self, cause: str) -> Array:
        return self._beliefs[cause].sum(axis=1).cumsum()

    def _quantiles(self, *shares: float) -> list[float]:
        broken = 1 - np.prod([1 - self._chance(cause) for cause in self._beliefs], axis=0)
        logs = np.interp(shares, broken, self._grid + _STEP / 2)
        levels = np.exp(logs)
        return [*map(_rounded, np.ceil(levels - 1e-3) if self.scale.whole else levels)]


def _log_likelihood(rate: Array, failed: PerRow) -> Array:
    hits = int(failed.sum())
    return hits * np.log(rate) + (len(failed) - hits) * np.log1p(-rate)


def _belief(evidence: Array) -> Array:
    """The probability of each breaking point and slope."""
    weights = np.exp(evidence - evidence.max()).reshape(*evidence.shape[:2], -1).sum(2, float)
    return weights * _SLOPE_PRIOR / (weights @ _SLOPE_PRIOR).sum()


def _rounded(level: float) -> float:
    return float(f"{level:.2g}")
