"""Means and rates, with their 95% intervals."""

import math
from typing import Any

import numpy as np
from scipy.special import stdtrit

from surefoot.core.arrays import Array
from surefoot.evaluation.rollouts import Episodes

Interval = tuple[float, float]


def mean_interval(values: Array) -> Interval | None:
    """Student's t interval for the mean. One value gives none."""
    count = len(values)
    if count < 2:
        return None
    margin = stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(count)
    return float(np.mean(values) - margin), float(np.mean(values) + margin)


def rate_interval(hits: int, count: int) -> Interval:
    """Wilson's (1927) interval, which stays wide when nothing was seen to happen."""
    z = 1.959964
    centre = (hits + z**2 / 2) / (count + z**2)
    margin = z * math.sqrt(hits * (count - hits) / count + z**2 / 4) / (count + z**2)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def summarise(episodes: Episodes, has_failure_rule: bool) -> dict[str, Any]:
    """Episodes as plain data. With no failure rule the failure rate is unknown, not zero."""
    count, failures = len(episodes.returns), int(episodes.failed.sum())
    return {
        "episodes": count,
        "mean_return": float(episodes.returns.mean()),
        "return_interval": mean_interval(episodes.returns),
        "failure_rate": failures / count if has_failure_rule else None,
        "failure_interval": rate_interval(failures, count) if has_failure_rule else None,
        "steps": int(episodes.lengths.sum()),
        "returns": episodes.returns.tolist(),
    }


def paired_difference(first: Array, second: Array) -> dict[str, Any]:
    """How returns from shared starts compare. Only an interval clear of zero gives a verdict."""
    interval = mean_interval(first - second)
    verdict = "undecided"
    if interval and (interval[0] > 0 or interval[1] < 0):
        verdict = "better" if interval[0] > 0 else "worse"
    return {"difference": float(np.mean(first - second)), "interval": interval, "verdict": verdict}
