"""The state of any simulator that runs on MuJoCo: a `MujocoEnv`, or dm-control through Shimmy."""

from typing import Any

from surefoot.core import attributes
from surefoot.core.observing import can_observe, dm_control_of, has_mujoco
from surefoot.core.state_space import StateSpace

_STATE = ("qpos", "qvel", "act", "mocap_pos", "mocap_quat")
# Where else tasks keep goals and clocks.
_FURTHER = (
    *("data.time", "data.ctrl", "data.qfrc_applied", "data.xfrc_applied", "data.userdata"),
    *("model.body_pos", "model.body_quat", "model.geom_pos", "model.geom_size", "model.site_pos"),
    *("model.site_size", "model.wrap_prm"),
)


def _prefix(base: Any) -> str | None:
    return "physics." if dm_control_of(base) else "" if has_mujoco(base) else None


def paths(base: Any, further: bool = False) -> list[str]:
    """The attributes of MuJoCo's own state, or the `further` ones. None for other simulators."""
    if (prefix := _prefix(base)) is None:
        return []
    every = (prefix + name for name in (_FURTHER if further else [f"data.{n}" for n in _STATE]))
    return [path for path in every if attributes.numbers(attributes.read(base, path)).size]


def velocities(base: Any) -> range:
    """Their indices in a state that begins with `paths`."""
    if (prefix := _prefix(base)) is None:
        return range(0)
    model = attributes.read(base, f"{prefix}model")
    return range(model.nq, model.nq + model.nv)


def state_space(base: Any) -> StateSpace | None:
    """MuJoCo's state alone. A task may keep more, so the checker replays it before it is used."""
    if not (own := tuple(paths(base))):
        return None
    space = StateSpace.of(*own, velocities=velocities(base))
    return space if can_observe(base, own, len(space.get(base))) else None
