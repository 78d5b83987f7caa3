"""Sensor noise on observations. Where2Start names the four kinds, and we define them."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError


class Sensors(NamedTuple):
    """For each coordinate of a flat observation: the unit of a noise level, and its range."""

    unit: Array
    low: Array
    high: Array


class Noise(NamedTuple):
    """One kind at one level."""

    kind: str
    level: float


def _gaussian(obs: Array, level: Array, sensors: Sensors, rng: np.random.Generator) -> Array:
    """The level is the standard deviation."""
    return obs + level * sensors.unit * rng.standard_normal(obs.shape)


def _cube(obs: Array, level: Array, sensors: Sensors, rng: np.random.Generator) -> Array:
    """Uniform in the cube whose half-side is the level."""
    return obs + level * sensors.unit * rng.uniform(-1, 1, obs.shape)


def _ball(obs: Array, level: Array, sensors: Sensors, rng: np.random.Generator) -> Array:
    """Uniform in the ball whose radius is the level."""
    direction = rng.standard_normal(obs.shape)
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    radius = rng.random((len(obs), 1)) ** (1 / obs.shape[1])
    return obs + level * sensors.unit * radius * direction


def _dropout(obs: Array, level: Array, sensors: Sensors, rng: np.random.Generator) -> Array:
    """The level is the chance that a coordinate is replaced by a random value in its range."""
    replacement = sensors.low + (sensors.high - sensors.low) * rng.random(obs.shape)
    return np.where(rng.random(obs.shape) < level, replacement, obs)


KINDS: dict[str, Callable[[Array, Array, Sensors, np.random.Generator], Array]] = {
    "gaussian": _gaussian,
    "linf": _cube,
    "l2": _ball,
    "l0": _dropout,
}


def parse_noise(specs: str | Iterable[str] | None) -> list[Noise]:
    """Read `KIND:LEVEL` or `KIND:LEVEL,LEVEL,...`, once or several times."""
    if specs is None:
        return []
    found = []
    for spec in [specs] if isinstance(specs, str) or not isinstance(specs, Iterable) else specs:
        kind, _, levels = str(spec).lower().replace("∞", "inf").partition(":")
        kind = kind.strip()
        try:
            found += [Noise(kind, float(level)) for level in levels.split(",")]
            top = 1.0 if kind == "l0" else math.inf
            if kind not in KINDS or not all(0 <= n.level < math.inf for n in found):
                raise ValueError
            if any(n.level > top for n in found if n.kind == kind):
                raise ValueError
        except ValueError:
            raise SurefootError(
                f"Noise cannot be {spec!r}. Write KIND:LEVEL or KIND:LEVEL,LEVEL,... with a kind "
                f"among {', '.join(KINDS)} and levels from 0 up (at most 1 for l0)."
            ) from None
    return found


def distortion(
    noises: list[Noise], episodes_each: int, sensors: Sensors, rng: np.random.Generator
) -> Callable[[Array, Array], Array]:
    """One rollout's noise, where each run of `episodes_each` episodes has the next of `noises`."""
    levels = np.repeat([noise.level for noise in noises], episodes_each)[:, None]
    kinds = np.repeat([noise.kind for noise in noises], episodes_each)
    members = {kind: kinds == kind for kind in dict.fromkeys(kinds)}

    def distort(episodes: Array, obs: Array) -> Array:
        seen = obs.copy()
        for kind, member in members.items():
            rows = member[episodes]
            seen[rows] = KINDS[kind](obs[rows], levels[episodes[rows]], sensors, rng)
        return seen

    return distort
