"""What stands between a policy and the plant: a threshold, a constraint and a fallback."""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from surefoot.core.arrays import Array, Obs, namespace
from surefoot.core.errors import SurefootError
from surefoot.core.settings import AlarmSettings
from surefoot.core.spaces import Spaces
from surefoot.core.statistics import conformal_threshold
from surefoot.safety.risk import CalibratedRisk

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


def threshold_of(
    alarm: AlarmSettings, risk_model: CalibratedRisk | None, why_not: str | None
) -> float | None:
    """The risk at which to escalate: the one given, or the one that keeps the miss rate."""
    if alarm.threshold is not None and alarm.miss_rate is not None:
        raise SurefootError("`miss_rate` decides the threshold. Give it or `threshold`, not both.")
    if alarm.notice > 1 and alarm.miss_rate is None:
        raise SurefootError("`notice` only says what `miss_rate` counts as a miss. Give both.")
    if alarm.threshold is None and alarm.miss_rate is None:
        return None
    if risk_model is None:
        raise SurefootError(f"This policy states no risk, so it can have no threshold. {why_not}")
    if alarm.miss_rate is None:
        return alarm.threshold
    check_notice(alarm.notice, risk_model)
    peaks = risk_model.probability(risk_model.peaks[:, alarm.notice - 1])
    if (threshold := conformal_threshold(peaks, alarm.miss_rate)) is None:
        needed = math.ceil(1 / max(alarm.miss_rate, 1e-12) - 1e-9) - 1
        raise SurefootError(
            f"A miss rate of {alarm.miss_rate:g} needs at least {needed:,} failing episodes from "
            f"unselected starts, and calibration saw {len(peaks):,}. Allow more misses, give a "
            "`threshold`, or rebuild the policy and calibrate for longer: surefoot ensemble RUN "
            f"--calibration-steps N, where an episode takes up to {risk_model.length:,} steps."
        )
    # Many peaks may tie with the threshold, and another runtime or batch size rounds them lower.
    return max(threshold - 1e-3 * threshold * (1 - threshold) - 2e-6, 0.0)


def check_notice(notice: int, risk_model: CalibratedRisk) -> None:
    """Refuse a notice that is further ahead than the risk looks."""
    if notice > (longest := risk_model.peaks.shape[1]):
        raise SurefootError(
            f"`notice` can be at most {longest} steps here. Lower it, or calibrate with a longer "
            "`horizon`."
        )


def readable(obs: Obs) -> Array:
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


def reset_controller(controller: Any) -> None:
    """Tell a user's controller that an episode begins, if it or its method's owner can `reset`."""
    owner = controller.func if isinstance(controller, partial) else controller
    owner = getattr(owner, "__self__", owner)
    # A simulator may have its controller as a method, and its episode has begun already.
    if hasattr(owner, "reset") and not hasattr(owner, "unwrapped"):
        owner.reset()


def checked_action(answer: Any, spaces: Spaces, saturates: bool = False) -> Array:
    """A fallback's answer as an action, unless the environment could not take it.

    That of a controller under test `saturates` at a Box's bounds, as an actuator would.
    """
    part = spaces.action
    try:
        action = np.asarray(answer, np.float64).reshape(part.shape)
    except (TypeError, ValueError):
        action = np.array(np.nan)
    if spaces.discrete:
        first, last = part.span.reshape(2, *part.shape)
        if ((first <= action) & (action <= last) & (action == action.round())).all():
            return action
        wanted = f"{'whole numbers' if part.nvec else 'a whole number'} from {first} to {last}"
    elif saturates:
        if np.isfinite(action).all():
            low, high = np.array([part.low, part.high])
            return np.minimum(np.maximum(action.ravel(), low), high)
        wanted = f"finite numbers of shape {part.shape}"
    else:
        low, high, flat = (np.array(x, part.dtype).ravel() for x in (part.low, part.high, action))
        if np.all((low <= flat) & (flat <= high)):
            return action
        wanted = f"numbers of shape {part.shape}, from {low} to {high}"
    raise SurefootError(
        f"The {'controller' if saturates else 'fallback'} returned {reprlib.repr(answer)}. "
        f"It must return an action: {wanted}."
    )
