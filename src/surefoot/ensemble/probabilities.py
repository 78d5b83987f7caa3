"""Correcting, scoring and thresholding probabilities, as pure functions."""

import math
from typing import Any

import numpy as np

from surefoot.core.arrays import Array, sigmoid

_UNCHANGED = np.array([1.0, 0.0])
_PRECISION = np.array([0.25, 0.6]) ** -2  # of the prior on the slope and the offset
_LEAST_SLOPE = 0.01  # a correction keeps the order of the scores
_BINS = 10


def platt_scaling(logit: Array, fails: Array, weight: Array) -> tuple[float, float]:
    """The most probable slope and offset of P(fails) = sigmoid(slope * logit + offset).

    This is Platt's (1999) method with a Gaussian prior on no correction, so that a few episodes
    move the probabilities little, and many decide them.
    """
    design = np.column_stack([logit, np.ones(len(logit))])

    def loss(point: Array) -> float:
        z = design @ point
        prior = _PRECISION @ (point - _UNCHANGED) ** 2 / 2
        return weight @ (np.logaddexp(0, z) - fails * z) + prior

    point = _UNCHANGED
    for _ in range(50):  # Newton's method, with the step halved until it helps
        p = sigmoid(design @ point)
        gradient = design.T @ (weight * (p - fails)) + _PRECISION * (point - _UNCHANGED)
        hessian = (design.T * (weight * p * (1 - p))) @ design + np.diag(_PRECISION)
        step = np.linalg.solve(hessian, gradient)
        if point[0] - step[0] < _LEAST_SLOPE:
            step[0] = point[0] - _LEAST_SLOPE
            step[1] = (gradient[1] - hessian[1, 0] * step[0]) / hessian[1, 1]
        while abs(step).max() > 1e-6 and loss(point - step) > loss(point):
            step /= 2
        point = point - step
        if abs(step).max() <= 1e-6:
            break
    return float(point[0]), float(point[1])


def reliability(risk: Array, fails: Array) -> list[dict[str, Any]]:
    """The mean stated risk and the observed failure rate, in each tenth that holds a decision."""
    bins = np.minimum(risk * _BINS, _BINS - 1).astype(int)
    members = (bins == index for index in np.unique(bins))
    return [
        {
            "predicted": float(risk[m].mean()),
            "observed": float(fails[m].mean()),
            "count": int(m.sum()),
        }
        for m in members
    ]


def auroc(risk: Array, fails: Array) -> float | None:
    """The chance that a failing decision outranks a safe one, ties counting half."""
    safe = np.sort(risk[~fails])
    if not 0 < len(safe) < len(risk):
        return None
    below = sum(np.searchsorted(safe, risk[fails], side).mean() for side in ("left", "right"))
    return float(below / 2 / len(safe))


def quality(risk: Array, fails: Array) -> dict[str, Any]:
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
