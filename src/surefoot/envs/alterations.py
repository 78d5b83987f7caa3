"""Finding what a script changed in one of Gymnasium's environments after making it."""

import hashlib
from collections.abc import Callable
from contextlib import closing
from typing import Any

# In other families, such attributes also change as an episode runs.
_COMPARABLE = ("gymnasium.envs.classic_control.", "gymnasium.envs.mujoco.")
OF_THE_DISPLAY = ("render", "screen", "SCREEN", "isopen", "width", "height", "camera")

LIMITS = {"x_threshold", "theta_threshold_radians", "goal_position", "min_position", "max_position"}
"""Parameters that decide which states are terminal, and so which box is right."""


def made_by_gymnasium(base: Any) -> bool:
    """A function registered as the entry point may have changed what it made."""
    entry = base.spec and base.spec.entry_point
    return entry is type(base) or str(entry).startswith("gymnasium.envs.")


def alterations(base: Any, read: Callable[[str], Any] | None = None) -> dict[str, Any]:
    """The parameters of an unwrapped environment that differ from a newly made one's.

    `read(name)` gives the parameters of another copy instead, such as one in another process.
    """
    if not type(base).__module__.startswith(_COMPARABLE):
        return {}
    read = read or base.__getattribute__
    with closing(type(base)(**(base.spec.kwargs if made_by_gymnasium(base) else {}))) as new:
        stock = {
            name: value
            for name, value in (vars(type(new)) | vars(new)).items()
            if isinstance(value, int | float) and not name.startswith(("__", *OF_THE_DISPLAY))
        }
        found = {name: now for name, value in stock.items() if (now := read(name)) != value}
        if hasattr(new, "model") and (model := _digest(read("model"))) != _digest(new.model):
            found["model"] = model
    return found


def _digest(model: Any) -> str:
    return hashlib.sha256(model.__getstate__()).hexdigest()[:8]
