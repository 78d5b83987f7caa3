"""Statistics over seeds, after Agarwal et al. (2021). Each reduces its arguments' last axis."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtr, stdtrit
from scipy.stats import rankdata

from surefoot.core.arrays import Array, stream

_RESAMPLES = 4000
_NUMBERS_AT_ONCE = 1 << 20


def interquartile_mean(values: Array) -> Array:
    """The mean once the lowest and the highest quarter are dropped."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(-1)


def median(values: Array) -> Array:
    """The median. Seeds that never arrive enter as infinity, so they count."""
    return np.median(values, axis=-1)


def improvement(first: Array, second: Array) -> Array:
    """The probability that a seed of `first` beats one of `second`, with ties as halves."""
    count, others = first.shape[-1], second.shape[-1]
    ranks = rankdata(np.concatenate([first, second], -1), axis=-1)[..., :count]
    return (ranks.sum(-1) - count * (count + 1) / 2) / (count * others)


def estimate(
    statistic: Callable[..., Array], *samples: Sequence[float]
) -> tuple[float, float | None, float | None]:
    """A statistic and its 95% percentile bootstrap interval. One seed gives no interval.

    Plain percentiles are too narrow for few seeds, so they move out as Student's t does.
    The bounds are resampled values, never blends of two, so infinities pass through.
    """
    arrays = [np.asarray(sample, float) for sample in samples]
    value = float(statistic(*arrays))
    if (count := min(map(len, arrays))) < 2:
        return value, None, None
    rng, rows = stream(0, "bootstrap"), min(_NUMBERS_AT_ONCE // sum(map(len, arrays)), _RESAMPLES)
    draws = [
        statistic(*(rng.choice(array, (rows, len(array))) for array in arrays))
        for _ in range(-(-_RESAMPLES // rows))
    ]
    tail = ndtr(stdtrit(count - 1, 0.025) * np.sqrt(count / (count - 1)))
    low, high = np.quantile(np.concatenate(draws), [tail, 1 - tail], method="inverted_cdf")
    return value, float(low), float(high)


def rank_correlation(first: Sequence[float | None], second: Sequence[float]) -> float | None:
    """Spearman's coefficient. It is undefined where either side is constant or has gaps."""
    if None in first or len(set(first)) < 2 or len(set(second)) < 2:
        return None
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1])


def area(levels: Sequence[float], returns: Sequence[float]) -> float:
    """The area under a curve over its width: the mean return across that range of levels."""
    return float(np.trapezoid(returns, levels) / (levels[-1] - levels[0]))
