"""Writing a state into a simulator, so that its observation and `info` follow."""

from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.discrete import MASKS
from surefoot.core.errors import SurefootError
from surefoot.core.state_space import StateSpace
from surefoot.envs.inspection import needs
from surefoot.envs.patching import patched


def starting_at(
    env: gym.Env, space: StateSpace, state: Array, masked: bool = False
) -> AbstractContextManager[None]:
    """Make resets of `env` end in `state`.

    The state is written beneath all wrappers, so that frame stacks and observation wrappers see
    the chosen start as if the simulator had drawn it.
    """
    base: Any = env.unwrapped
    own_reset = base.reset

    @wraps(own_reset)  # Gymnasium's checker reads the signature
    def reset(**options: Any) -> tuple[Any, dict[str, Any]]:
        return place(base, space, state, own_reset(**options)[1], masked)

    return patched(base, "reset", reset)


def place(
    base: Any, space: StateSpace, state: Array, info: dict[str, Any], masked: bool
) -> tuple[Any, dict[str, Any]]:
    """Set a state, and bring `info` up to date. A mask that is obeyed is never left stale."""
    mirrored = [k for k, v in info.items() if isinstance(k, str) and vars(base).get(k, base) is v]
    obs = space.set(base, np.array(state))
    if obs is None:
        raise SurefootError(
            "The state space's `set` returned nothing. It must return the new observation."
        )
    paired = isinstance(obs, tuple) and len(obs) == 2 and isinstance(obs[1], dict)
    if paired and not isinstance(base.observation_space, gym.spaces.Tuple):
        return obs  # `set` gave the info too
    kept = {key: value for key, value in info.items() if not (masked and key in MASKS)}
    return obs, kept | {key: vars(base)[key] for key in mirrored} | _fresh_info(base, obs, info)


def _fresh_info(base: Any, obs: Any, stale: dict[str, Any]) -> dict[str, Any]:
    """Those entries of a reset's `info` that the environment's usual methods can give again."""
    fresh: dict[str, Any] = {}
    for name in ("get_info", "_get_info", "_get_reset_info", *MASKS) if stale else ():
        if callable(method := getattr(base, name, None)):
            if name in MASKS and needs(method) <= 1:  # Taxi's takes the state
                fresh |= dict.fromkeys(MASKS, method(*[obs] * needs(method)))
            elif not needs(method):
                fresh |= method() or {}
    return {key: value for key, value in fresh.items() if key in stale}
