"""What each number of an observation or an action is called."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.core.errors import SurefootError
from surefoot.core.parts import Part
from surefoot.envs.identity.parameters import is_gymnasiums
from surefoot.envs.simulator import Simulator

_CAR = "position, velocity"
_CLASSIC = {  # by class: the observation's names, and the action's
    "CartPoleEnv": (
        "cart position, cart velocity, pole angle, pole angular velocity",
        "push (0 left; 1 right)",
    ),
    "PendulumEnv": ("cos angle, sin angle, angular velocity", "torque"),
    "MountainCarEnv": (_CAR, "push (0 left; 2 right)"),
    "Continuous_MountainCarEnv": (_CAR, "force"),
    "AcrobotEnv": (
        "cos shoulder, sin shoulder, cos elbow, sin elbow, shoulder velocity, elbow velocity",
        "torque (0 negative; 2 positive)",
    ),
    "LunarLander": (
        "x, y, x velocity, y velocity, angle, angular velocity, left leg down, right leg down",
        "engine (1 left; 2 main; 3 right)",
    ),
    "FrozenLakeEnv": ("cell", "move (0 left; 1 down; 2 right; 3 up)"),
    "CliffWalkingEnv": ("cell", "move (0 up; 1 right; 2 down; 3 left)"),
}
_PLANAR = {"rootx": "forward", "rootz": "height", "rooty": "torso angle"}
_FREE = ("x", "y", "z", "qw", "qx", "qy", "qz"), ("x", "y", "z", "roll", "pitch", "yaw")


def names_of(simulator: Simulator) -> tuple[list[str], list[str]]:
    """An observation's and an action's: the user's, or else a known task's, or else positions."""
    spaces = simulator.spaces
    known = built_in_names(simulator)
    return (
        _chosen("observation", simulator.observation_names, known[0], spaces.observation),
        _chosen("action", simulator.action_names, known[1], [spaces.action]),
    )


def _chosen(
    what: str, given: Sequence[str], known: Sequence[str], parts: Sequence[Part]
) -> list[str]:
    places = [(*part.path, *index) for part in parts for index in np.ndindex(part.shape)]
    places = [place if place and isinstance(place[0], str) else (what, *place) for place in places]
    plain = [str(first) + "".join(f"[{key}]" for key in rest) for first, *rest in places]
    given = [given] if isinstance(given, str) else given
    if len(given) not in (0, len(plain)):
        raise SurefootError(
            f"`{what}_names` has {len(given)} names, but an {what} has {len(plain)} numbers. "
            "Give one name for each. A Discrete is one number."
        )
    return [*map(str, given)] or list(known if len(known) == len(plain) else plain)


def built_in_names(simulator: Simulator) -> tuple[Sequence[str], Sequence[str]]:
    """A known task's, unless a wrapper may have changed their meaning. They may be too few."""
    if not (simulator.replayable and is_gymnasiums(base := simulator.base)):
        return (), ()
    mujoco = sys.modules.get("mujoco")
    if mujoco and isinstance(getattr(base, "model", None), mujoco.MjModel):
        return _of_mujoco(base)
    observation, action = _CLASSIC.get(type(base).__name__, ("", ""))
    return (observation.split(", "), [action]) if action else ((), ())


def _of_mujoco(base: Any) -> tuple[list[str], list[str]]:
    """Gymnasium's `observation_structure` says which positions and velocities it holds."""
    model, layout = base.model, getattr(base, "observation_structure", {})
    joints = [model.joint(index).name for index in range(model.njnt)]
    joints = [_PLANAR.get(name, name.removesuffix("_joint").replace("_", " ")) for name in joints]
    actions = [f"{joints[index]} motor" for index in model.actuator_trnid[:, 0]]
    positions, velocities = [], []
    for name, kind in zip(joints, model.jnt_type, strict=True):
        free = kind == 0
        positions += [f"{name} {axis}" for axis in _FREE[0]] if free else [name]
        moving = [f"{name} {axis}" for axis in _FREE[1]] if free else [name]
        velocities += [f"{each} velocity" for each in moving]
    positions = positions[layout.get("skipped_qpos", 0) :]
    if (len(positions), len(velocities)) != (layout.get("qpos"), layout.get("qvel")):
        return [], actions
    rest = [item for item in layout.items() if item[0] not in ("skipped_qpos", "qpos", "qvel")]
    return positions + velocities + [f"{n}[{i}]" for n, size in rest for i in range(size)], actions
