"""A simulator's physical parameters: scaling them for an episode, and putting them back."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from surefoot.core import attributes
from surefoot.core.errors import SurefootError
from surefoot.core.imports import imported
from surefoot.core.observing import dm_control_of
from surefoot.envs.identity.parameters import is_gymnasiums

Parameters = Callable[[Any, Callable[..., Any]], None]
"""`(env, scale)` sets each parameter of the unwrapped `env` to `scale(its value)`."""


class BadParameter(SurefootError):
    """A named parameter cannot be scaled, at any level."""


def vary(parameters: Parameters, base: Any, level: float, rng: Any) -> Callable[[], None]:
    """Scale each parameter by up to 1 ± level. Returns what puts them back, to the last bit."""
    nominal: list[Any] = []

    def scale(*values: Any, together: bool = False) -> Any:
        """Several values share their factors, row by row. `together` gives all rows one."""
        nominal.append([np.copy(v) if isinstance(v, np.ndarray) else v for v in values])
        factors = rng.uniform(1 - level, 1 + level, None if together else np.shape(values[0]))
        scaled = [_like(value, (np.transpose(value) * np.transpose(factors)).T) for value in values]
        return scaled if len(values) > 1 else scaled[0]

    def restore() -> None:
        kept = (values if len(values) > 1 else values[0] for values in nominal)
        parameters(base, lambda *values, together=False: next(kept, values[0]))

    try:
        parameters(base, scale)
    except BaseException:
        restore()
        raise
    return restore


def _like(value: Any, scaled: Any) -> Any:
    if isinstance(value, np.ndarray):
        return scaled.astype(value.dtype if value.dtype.kind == "f" else float)
    return type(value)(scaled.tolist()) if isinstance(value, list | tuple) else float(scaled)


def parameters_of(base: Any, given: Parameters | Sequence[str] | str | None) -> Parameters | None:
    """The parameters that a user named, or else those that are built in for the simulator."""
    if callable(given := imported(given)):
        return given
    if given:
        paths = [given] if isinstance(given, str) else list(given)
        if len(paths) == 1 and callable(function := imported(paths[0])):
            return function
        return partial(_attributes, paths)
    mujoco = sys.modules.get("mujoco")
    if mujoco and isinstance(getattr(base, "model", None), mujoco.MjModel):
        return lambda env, scale: scale_model(env.model, scale)
    if dm_control_of(base):
        return _dm_control
    return _CLASSIC.get(type(base).__name__) if is_gymnasiums(base) else None


def _attributes(paths: Sequence[str], env: Any, scale: Callable[..., Any]) -> None:
    for path in paths:
        try:
            value = attributes.read(env, path)
            if np.asarray(value).dtype.kind not in "iuf":
                raise TypeError(f"it holds a {type(value).__name__}")
            attributes.write(env, path, scale(value))
        except (AttributeError, LookupError, TypeError) as error:
            raise BadParameter(
                f"The parameter {path!r} cannot be scaled: {error}. Name attributes of "
                f"{type(env).__name__} that hold numbers, such as 'mass' or 'pump.lag'."
            ) from None


def scale_model(model: Any, scale: Callable[..., Any]) -> None:
    """A MuJoCo model's masses, each with its inertia, its friction and its motors."""
    import mujoco

    model.body_mass[:], model.body_inertia[:] = scale(model.body_mass, model.body_inertia)
    # A contact takes the larger of two frictions, so separate factors would seldom lower it.
    model.geom_friction[:] = scale(model.geom_friction, together=True)
    model.actuator_gear[:] = scale(model.actuator_gear, together=True)
    mujoco.mj_setConst(model, mujoco.MjData(model))


def _dm_control(env: Any, scale: Callable[..., Any]) -> None:
    import mujoco

    model, data = env.physics.model.ptr, env.physics.data.ptr
    scale_model(model, scale)
    mujoco.mj_step1(model, data)  # its next step goes on from what this computes


def _cartpole(env: Any, scale: Callable[..., Any]) -> None:
    _attributes(("masscart", "masspole", "length", "force_mag"), env, scale)
    env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length


_CLASSIC: dict[str, Parameters] = {
    "CartPoleEnv": _cartpole,
    "PendulumEnv": partial(_attributes, ("m", "l")),
    "MountainCarEnv": partial(_attributes, ("force", "gravity")),
    "Continuous_MountainCarEnv": partial(_attributes, ("power",)),
    "AcrobotEnv": partial(_attributes, ("LINK_MASS_1", "LINK_MASS_2", "LINK_LENGTH_1", "LINK_MOI")),
}
