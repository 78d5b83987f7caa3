"""Statistics of episodes, of stated probabilities and of seeds, with 95% intervals.

SciPy loads each of its packages on first use, so loading a policy waits for none of them.
"""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np
import scipy

from surefoot.core.arrays import Array, PerRow, sigmoid, stream
from surefoot.core.records import Episodes, take
from surefoot.core.results import (
    Comparison,
    Interval,
    Performance,
    ReliabilityBin,
    RiskQuality,
    Rival,
    Verdict,
)

_UNCHANGED = np.array([1.0, 0.0])
_PRECISION = np.array([0.25, 0.6]) ** -2  # of the prior on the slope and the offset
_LEAST_SLOPE = 0.01  # a correction keeps the order of the scores
_Z = NormalDist().inv_cdf(0.975)
_BINS = 10
_RESAMPLES = 4000
_NUMBERS_AT_ONCE = 1 << 20


def mean_interval(values: Array) -> Interval | None:
    """Student's t interval for the mean. One value gives none."""
    count = len(values)
    if count < 2:
        return None
    margin = scipy.special.stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(count)
    return float(np.mean(values) - margin), float(np.mean(values) + margin)


def rate_interval(hits: int, count: int) -> Interval:
    """Wilson's (1927) interval, which stays wide when nothing was seen to happen.

    Importing `scipy.stats` for it would add a tenth to a short job.
    """
    middle, reach = hits + _Z**2 / 2, _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
    low, high = (float(middle + side * reach) / (count + _Z**2) for side in (-1, 1))
    return low if hits else 0.0, high if hits < count else 1.0


def are_copies(episodes: Episodes) -> bool:
    """Whether several episodes are all one and the same, up to rounding.

    Some repeats among different episodes are a fair sample, and so are equal returns.
    """
    same = (np.allclose(column, column[0], rtol=1e-7, atol=0) for column in episodes)
    return len(episodes.returns) > 1 and all(same)


def summarise(episodes: Episodes, has_failure_rule: bool) -> Performance:
    """Episodes as plain data."""
    count, failures = len(episodes.returns), int(episodes.failed.sum())
    copies = are_copies(episodes)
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


def compare(first: Episodes, second: Episodes) -> Comparison:
    """`paired_difference` of episodes from shared starts. Copies of one pair are one pair."""
    pairs = slice(1 if are_copies(first) and are_copies(second) else None)
    return paired_difference(first.returns[pairs], second.returns[pairs])


def paired_difference(first: Array, second: Array) -> Comparison:
    """How returns from shared starts compare. Only an interval clear of zero gives a verdict."""
    return _judged(float(np.mean(first - second)), mean_interval(first - second), 1)


def compare_failures(first: Episodes, second: Episodes) -> Comparison:
    """The difference in failure rate from shared starts.

    Wald's interval, with one more pair of each kind that disagrees, so that it is never empty.
    """
    differences = first.failed.astype(float) - second.failed
    padded = np.append(differences, (1, -1))
    margin = scipy.special.ndtri(0.975) * padded.std() / math.sqrt(len(padded))
    low, high = np.clip(padded.mean() + np.array([-margin, margin]), -1, 1).tolist()
    copies = are_copies(first) and are_copies(second)
    return _judged(float(differences.mean()), None if copies else (low, high), -1)


def _judged(difference: float, interval: Interval | None, good: int) -> Comparison:
    verdict: Verdict = "undecided"
    if interval and (interval[0] > 0 or interval[1] < 0):
        verdict = "better" if good * interval[0] > 0 else "worse"
    return {"difference": difference, "interval": interval, "verdict": verdict}


def rival(name: str, own: Episodes, other: Episodes, has_failure_rule: bool) -> Rival:
    """How `other` went, and how `own` compares on the starts that both had."""
    shared = slice(min(len(own.returns), len(other.returns)))
    pair = take(own, shared), take(other, shared)
    return {
        "name": name,
        **summarise(other, has_failure_rule),
        "comparison": compare(*pair),
        "failure_comparison": compare_failures(*pair) if has_failure_rule else None,
    }


def platt_scaling(logit: Array, fails: PerRow, weight: PerRow) -> tuple[float, float]:
    """The most probable slope and offset of P(fails) = sigmoid(slope * logit + offset).

    This is Platt's (1999) method with a Gaussian prior on no correction, so that a few episodes
    move the probabilities little, and many decide them.
    """
    design = np.column_stack([logit, np.ones(len(logit))])

    def loss(point: Array) -> tuple[float, Array]:
        z, change = design @ point, point - _UNCHANGED
        value = weight @ (np.logaddexp(0, z) - fails * z) + _PRECISION @ change**2 / 2
        return value, design.T @ (weight * (sigmoid(z) - fails)) + _PRECISION * change

    bounds = (_LEAST_SLOPE, None), (None, None)
    slope, offset = scipy.optimize.minimize(loss, _UNCHANGED, jac=True, bounds=bounds, tol=1e-12).x
    return float(slope), float(offset)


def reliability(risk: Array, fails: PerRow) -> list[ReliabilityBin]:
    """The mean stated risk and the observed failure rate, in each tenth that holds a decision."""
    bins = np.minimum(risk * _BINS, _BINS - 1).astype(int)
    return [
        {"predicted": float(risk[m].mean()), "observed": float(fails[m].mean()), "count": len(m)}
        for m in (np.flatnonzero(bins == index) for index in np.unique(bins))
    ]


def auroc(risk: Array, fails: PerRow) -> float | None:
    """The chance that a failing decision outranks a safe one, ties counting half."""
    safe = np.sort(risk[~fails])
    if not 0 < len(safe) < len(risk):
        return None
    below = sum(np.searchsorted(safe, risk[fails], side).mean() for side in ("left", "right"))
    return float(below / 2 / len(safe))


def quality(risk: Array, fails: PerRow) -> RiskQuality:
    """How well stated risks rank failures, match their rate, and beat stating that rate always."""
    bins, rate = reliability(risk, fails), float(fails.mean())
    gaps = sum(b["count"] * abs(b["predicted"] - b["observed"]) for b in bins)
    return {
        "auroc": auroc(risk, fails),
        "calibration_error": gaps / len(risk),
        "brier": float(np.mean((risk - fails) ** 2)),
        "base_brier": rate * (1 - rate),
        "failures": int(fails.sum()),
        "episodes": len(risk),
        "reliability": bins,
    }


def conformal_threshold(peaks: Array, miss_rate: float) -> float | None:
    """The threshold that a new failure's peak falls below with a chance of at most `miss_rate`.

    Split conformal prediction: a new peak is as likely to take any of the n + 1 ranks, so it lies
    below the k-th lowest with chance k / (n + 1). None where even k = 1 would be too much.
    """
    rank = min(math.floor(miss_rate * (len(peaks) + 1) + 1e-9), len(peaks))
    return float(np.sort(peaks)[rank - 1]) if rank else None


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
    ranks = scipy.stats.rankdata(np.concatenate([first, second], -1), axis=-1)[..., :count]
    return (ranks.sum(-1) - count * (count + 1) / 2) / (count * others)


def bootstrap(
    statistic: Callable[..., Array], *samples: Sequence[float]
) -> tuple[float, float | None, float | None]:
    """A statistic and its 95% percentile bootstrap interval. One seed gives no interval.

    After Agarwal et al. (2021). The statistic reduces its arguments' last axis.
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
    tail = scipy.special.ndtr(
        scipy.special.stdtrit(count - 1, 0.025) * np.sqrt(count / (count - 1))
    )
    low, high = np.quantile(np.concatenate(draws), [tail, 1 - tail], method="inverted_cdf")
    return value, float(low), float(high)


def rank_correlation(first: Sequence[float | None], second: Sequence[float]) -> float | None:
    """Spearman's coefficient. It is undefined where either side is constant or has gaps."""
    if None in first or len(set(first)) < 2 or len(set(second)) < 2:
        return None
    return float(np.corrcoef(scipy.stats.rankdata(first), scipy.stats.rankdata(second))[0, 1])


def area(levels: Sequence[float], returns: Sequence[float]) -> float:
    """The area under a curve over its width: the mean return across that range of levels."""
    return float(np.trapezoid(returns, levels) / (levels[-1] - levels[0]))
