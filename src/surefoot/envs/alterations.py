"""Finding what a script changed in one of Gymnasium's environments after making it."""

import hashlib
from collections.abc import Callable
from contextlib import closing
from typing import Any

from surefoot.envs.parameters import parameters, spelled

_FAMILIES = ("classic_control", "mujoco", "toy_text", "box2d")
OF_THE_DISPLAY = ("render", "screen", "SCREEN", "isopen", "width", "height", "camera")

LIMITS = {"x_threshold", "theta_threshold_radians", "goal_position", "min_position", "max_position"}
"""Parameters that decide which states are terminal, and so which box is right."""


def made_by_gymnasium(base: Any) -> bool:
    """A function registered as the entry point may have changed what it made."""
    entry = base.spec and base.spec.entry_point
    return entry is type(base) or str(entry).startswith("gymnasium.envs.")


def is_gymnasiums(base: Any) -> bool:
    """Whether an unwrapped environment is of one of Gymnasium's own classes."""
    return type(base).__module__.startswith(tuple(f"gymnasium.envs.{f}." for f in _FAMILIES))


def own_parameters(base: Any) -> dict[str, Any]:
    """The parameters of one of Gymnasium's own environments."""
    found = parameters(base, computed_too=True)
    return {name: value for name, value in found.items() if not name.startswith(OF_THE_DISPLAY)}


def alterations(base: Any, read: Callable[[str], Any] | None = None) -> dict[str, Any]:
    """The parameters of an unwrapped environment that differ from a newly made one's.

    `read(name)` gives the parameters of another copy instead, such as one in another process.
    """
    if not is_gymnasiums(base):
        return {}
    read = read or base.__getattribute__
    with closing(type(base)(**(base.spec.kwargs if made_by_gymnasium(base) else {}))) as new:
        found = {
            name: now
            for name, value in own_parameters(new).items()
            if spelled(now := read(name)) != spelled(value)
        }
        if hasattr(new, "model") and (model := _digest(read("model"))) != _digest(new.model):
            found["model"] = model
    return found


def _digest(model: Any) -> str:
    return hashlib.sha256(model.__getstate__()).hexdigest()[:8]
