"""What stands between a policy and the plant: a threshold, a constraint and a fallback."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from surefoot.core.arrays import Array, namespace
from surefoot.core.errors import SurefootError
from surefoot.core.guard_settings import AlarmSettings
from surefoot.core.records import Choice
from surefoot.core.spaces import Spaces
from surefoot.ensemble.guard import Guard
from surefoot.ensemble.probabilities import conformal_threshold
from surefoot.ensemble.voting import Ensemble, highest

Constraint = Callable[[Any, Any], bool]
"""`(obs, action) -> bool`: whether one action is allowed, in the environment's own units."""

Fallback = Callable[[Any], Any]
"""`(obs) -> action`, in the environment's own units."""


class HandOver(NamedTuple):
    """One escalated decision."""

    step: int  # how many observations the policy had been given before
    reason: Literal["risk", "veto"]
    risk: float | None
    observation: Any
    proposed: Any  # what the policy would have done
    action: Any  # what was returned


def threshold_of(alarm: AlarmSettings, guard: Guard | None, why_not: str | None) -> float | None:
    """The risk at which to escalate: the one given, or the one that keeps the miss rate."""
    if alarm.threshold is not None and alarm.miss_rate is not None:
        raise SurefootError("`miss_rate` decides the threshold. Give it or `threshold`, not both.")
    if alarm.notice > 1 and alarm.miss_rate is None:
        raise SurefootError("`notice` only says what `miss_rate` counts as a miss. Give both.")
    if alarm.threshold is None and alarm.miss_rate is None:
        return None
    if guard is None:
        raise SurefootError(f"This policy states no risk, so it can have no threshold. {why_not}")
    if alarm.miss_rate is None:
        return alarm.threshold
    failures, longest = guard.peaks.shape
    if alarm.notice > longest:
        raise SurefootError(
            f"`notice` can be at most {longest} steps here. Lower it, or calibrate with a longer "
            "`horizon`."
        )
    peaks = guard.probability(guard.peaks[:, alarm.notice - 1])
    if (threshold := conformal_threshold(peaks, alarm.miss_rate)) is None:
        needed = math.ceil(1 / max(alarm.miss_rate, 1e-12) - 1e-9) - 1
        raise SurefootError(
            f"A miss rate of {alarm.miss_rate:g} needs at least {needed:,} failing episodes from "
            f"unselected starts, and calibration saw {failures:,}. Allow more misses, give a "
            "`threshold`, or calibrate for longer: surefoot ensemble RUN --calibration-steps N, "
            f"where an episode takes up to {guard.length:,} steps."
        )
    # Many peaks may tie with the threshold, and another runtime or batch size rounds them lower.
    return max(threshold - 1e-3 * threshold * (1 - threshold) - 2e-6, 0.0)


def readable(obs: Array) -> Array:
    """Observations with zeros for NaN and infinity, so that the action is at least a valid one."""
    xp = namespace(obs)
    return xp.where(abs(obs) < xp.inf, obs, 0.0)


def split_batch(observation: Any, spaces: Spaces, count: int) -> list[Any]:
    """The single observations of a batch, each laid out as the environment gives it."""

    def rows(batch: Any, paths: Sequence[tuple[str | int, ...]]) -> list[Any]:
        if not paths[0]:
            return list(np.asarray(batch))
        keys = list(dict.fromkeys(path[0] for path in paths))
        each = zip(
            *(rows(batch[k], [p[1:] for p in paths if p[0] == k]) for k in keys), strict=True
        )
        named = isinstance(batch, Mapping)
        return [dict(zip(keys, row, strict=True)) if named else row for row in each]

    if spaces.lists_singles(observation):
        return observation
    return rows(observation, [part.path for part in spaces.observation]) if count else []


def constrained_choice(
    ensemble: Ensemble, spaces: Spaces, constraint: Constraint, obs: Array, raw: Sequence[Any]
) -> tuple[Choice, Array]:
    """The vote among the allowed proposals, and the rows in which none was allowed.

    In those rows the vote is among all members.
    """

    def allows(row: int, actions: Array) -> Array:
        distinct, back = np.unique(actions, axis=0, return_inverse=True)
        answers = [_verdict(constraint(raw[row], a)) for a in spaces.to_env(distinct)]
        return np.array(answers)[back.ravel()]

    proposals = ensemble.pool.propose(obs)
    allowed = np.empty(proposals.shape[:2], bool)
    for row in range(len(obs)):
        allowed[:, row] = allows(row, proposals[:, row])
    vetoed = ~allowed.any(0)
    action, member = map(np.array, ensemble.vote(obs, proposals, allowed | vetoed))
    # A blend of allowed actions may itself be forbidden. The nearest allowed proposal replaces it.
    for row in np.flatnonzero((member < 0) & ~vetoed).tolist():
        if not allows(row, action[[row]])[0]:
            distance = np.linalg.norm(proposals[:, [row]] - action[row], axis=-1)
            action[[row]], member[[row]] = highest(
                -distance, proposals[:, [row]], allowed[:, [row]]
            )
    return Choice(action, member), vetoed


def _verdict(answer: Any) -> bool:
    flag = np.asarray(answer)
    if flag.dtype != bool or flag.size != 1:
        raise SurefootError(
            f"The constraint returned {answer!r}. It takes one observation and one action, and "
            "must return True to allow the action or False to veto it."
        )
    return flag.item()


def checked_action(answer: Any, spaces: Spaces) -> Array:
    """A fallback's answer as an action, unless the environment could not take it."""
    part = spaces.action
    try:
        action = np.asarray(answer, np.float64).reshape(part.shape)
    except (TypeError, ValueError):
        action = np.array(np.nan)
    if spaces.discrete:
        first, last = part.start, part.start + part.categories - 1
        fits = first <= action <= last and action == np.round(action)
        wanted = f"a whole number from {first} to {last}"
    else:
        low, high, flat = (np.array(x, part.dtype).ravel() for x in (part.low, part.high, action))
        fits = np.all((low <= flat) & (flat <= high))
        wanted = f"numbers of shape {part.shape}, from {low} to {high}"
    if not fits:
        raise SurefootError(
            f"The fallback returned {answer!r}. It must return an action: {wanted}."
        )
    return action
