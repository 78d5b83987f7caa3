"""From settings to a selector, and from a selector's answer to the next episodes' starts."""

from typing import Any

import numpy as np

from surefoot.core.errors import SurefootError
from surefoot.core.records import Starts, own_starts, starts_at
from surefoot.core.settings import StartSettings
from surefoot.core.state_space import StateSpace
from surefoot.starts.auto import auto
from surefoot.starts.context import StartContext, StartSelector
from surefoot.starts.gaussian_process import MAX_POINTS, GaussianProcessSelector, grid_side
from surefoot.starts.selectors import QUEUE, Scored, uniform

_SELECTORS: dict[str, StartSelector] = {
    "auto": auto,
    "uniform": uniform,
    "condition": Scored(),
    "grid-gp": GaussianProcessSelector(grid=True),
    "random-gp": GaussianProcessSelector(grid=False),
}


def make_selector(
    settings: StartSettings, space: StateSpace | None, custom: StartSelector | None = None
) -> StartSelector | None:
    """The selector that the settings name. None means the environment's own resets."""
    name = settings.starts
    if name == "env" or (name == "auto" and space is None):
        return None
    if space is None:
        raise SurefootError(
            f"starts={name!r} must set the simulator's state, and Surefoot does not know how. "
            "Declare a `state_space`, or use starts='env'."
        )
    if name == "grid-gp":
        grid_side(space, settings)
    if name == "random-gp" and settings.candidates > MAX_POINTS:
        raise SurefootError(
            f"random-gp takes at most {MAX_POINTS:,} candidates. Use starts='condition' for more."
        )
    if name == "custom" and custom is None:
        raise SurefootError("Pass your selector itself as `starts`, or name it as module:function.")
    return custom or _SELECTORS[name]


def next_starts(selector: StartSelector | None, context: StartContext) -> Starts:
    """The selector's starts, with the settings' share of own resets and their cut applied."""
    settings, rng = context.settings, context.rng
    if selector is None:
        starts = own_starts(QUEUE, context.state_size, rng)
    else:
        starts = _as_starts(selector(context), context)
    chosen = starts.chosen
    if settings.starts != "auto":  # which reads the share itself
        chosen = chosen & (rng.random(len(chosen)) >= (context.own_share or 0.0))
    return starts._replace(
        chosen=chosen,
        score=np.where(chosen, starts.score, np.float32("nan")),
        cut=np.minimum(starts.cut, settings.episode_cut or starts.cut).astype(np.int32),
    )


def _as_starts(answer: Any, context: StartContext) -> Starts:
    state_size = context.state_size
    if answer is None:
        return own_starts(1, state_size, context.rng)
    if not isinstance(answer, Starts):
        answer = starts_at(np.array(answer, np.float64, ndmin=2), context.rng)
    states = answer.state[answer.chosen]
    if not len(answer.state) or states.shape[1:] != (state_size,) or not np.isfinite(states).all():
        raise SurefootError(
            f"The start selector gave states of shape {answer.state.shape}. It must give one or "
            f"more rows of {state_size} finite numbers, or None for the environment's own reset."
        )
    if len(states) and not context.state_space.allows(states).all():
        raise SurefootError(
            "The start selector gave a state that is invalid or already terminal. "
            "Filter its states with `context.state_space.allows`."
        )
    return answer
