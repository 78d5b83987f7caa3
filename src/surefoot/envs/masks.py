"""Reading a simulator's action mask, wherever it keeps it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.discrete import MASKS
from surefoot.core.errors import SurefootError
from surefoot.core.spaces import Spaces
from surefoot.envs.inspection import needs, wrappers

_NO_MASK = (
    "This task has an action mask, but there is none for the present state. Give the environment "
    "a method `action_masks()`, or put `action_mask` into every `info`. That of a chosen start "
    "must come from the state space's `set`, which then returns (observation, info)."
)
_NO_ACTION = "The action mask allows no action. End the episode there, or always allow one."


def mask_method(env: gym.Env) -> Callable[[], Any] | None:
    """The outermost method that gives the present action mask."""
    layers = (*wrappers(env), env.unwrapped)
    methods = (getattr(layer, name, None) for layer in layers for name in MASKS)
    return next((method for method in methods if callable(method) and not needs(method)), None)


def find_mask(obs: Any, method: Callable[[], Any] | None, info: Any) -> Any:
    """The mask in a Dict observation, or else the method's, or else that in `info`; or None."""
    for entries in (obs, {} if method else info):
        for name in MASKS if isinstance(entries, Mapping) else ():
            if name in entries:
                return entries[name]
    return method and method()


def present_mask(spaces: Spaces, find: Callable[[], Any], ended: bool) -> Array:
    """The mask as a flat observation holds it."""
    # MaskablePPO never asks for the mask after an episode's end, so there may be none.
    with suppress(Exception) if ended else nullcontext():
        if (given := find()) is None:
            raise SurefootError(_NO_MASK)
        if not spaces.leaves_a_choice(mask := spaces.read_mask(given)):
            raise SurefootError(_NO_ACTION)
        return mask
    return np.ones((1, spaces.mask_size), np.float32)
