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


def are_copies(episodes: Episodes) -> bool:
    """Whether several episodes are all one and the same, up to rounding.

    Some repeats among different episodes are a fair sample, and so are equal returns.
    """
    same = (np.allclose(column, column[0], rtol=1e-7, atol=0) for column in episodes)
    return len(episodes.returns) > 1 and all(same)


def summarise(episodes: Episodes, has_failure_rule: bool) -> dict[str, Any]:
    """Episodes as plain data. With no failure rule the failure rate is unknown, not zero."""
    count, failures, copies = (
        len(episodes.returns),
        int(episodes.failed.sum()),
        are_copies(episodes),
    )
    bounded = has_failure_rule and not copies
    return {
        "episodes": count,
        "identical": copies,
        "mean_return": float(episodes.returns.mean()),
        "return_interval": None if copies else mean_interval(episodes.returns),
        "failure_rate": failures / count if has_failure_rule else None,
        "failure_interval": rate_interval(failures, count) if bounded else None,
        "steps": int(episodes.lengths.sum()),
        "returns": episodes.returns.tolist(),
    }


def compare(first: Episodes, second: Episodes) -> dict[str, Any]:
    """`paired_difference` of episodes from shared starts. Copies of one pair are one pair."""
    pairs = slice(1 if are_copies(first) and are_copies(second) else None)
    return paired_difference(first.returns[pairs], second.returns[pairs])


def paired_difference(first: Array, second: Array) -> dict[str, Any]:
    """How returns from shared starts compare. Only an interval clear of zero gives a verdict."""
    interval = mean_interval(first - second)
    verdict = "undecided"
    if interval and (interval[0] > 0 or interval[1] < 0):
        verdict = "better" if interval[0] > 0 else "worse"
    return {"difference": float(np.mean(first - second)), "interval": interval, "verdict": verdict}
