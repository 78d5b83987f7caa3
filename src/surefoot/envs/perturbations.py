"""Perturbations, which wrap a `VectorEnv`. Where2Start names the four sensor noises."""

import math
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array, Obs, PerRow
from surefoot.core.errors import SurefootError
from surefoot.core.records import Starts
from surefoot.envs.vector import VectorEnv, Wrapper


class Sensors(NamedTuple):
    """For each coordinate of a flat observation: the unit of a noise level, and its range."""

    unit: Array
    low: Array
    high: Array


class Noise(NamedTuple):
    """One kind at one level."""

    kind: str
    level: float


def _gaussian(obs: Obs, level: Array, sensors: Sensors, rng: np.random.Generator) -> Array:
    """The level is the standard deviation."""
    return obs + level * sensors.unit * rng.standard_normal(obs.shape)


def _cube(obs: Obs, level: Array, sensors: Sensors, rng: np.random.Generator) -> Array:
    """Uniform in the cube whose half-side is the level."""
    return obs + level * sensors.unit * rng.uniform(-1, 1, obs.shape)


def _ball(obs: Obs, level: Array, sensors: Sensors, rng: np.random.Generator) -> Array:
    """Uniform in the ball whose radius is the level."""
    direction = rng.standard_normal(obs.shape)
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    radius = rng.random((len(obs), 1)) ** (1 / obs.shape[1])
    return obs + level * sensors.unit * radius * direction


def _dropout(obs: Obs, level: Array, sensors: Sensors, rng: np.random.Generator) -> Array:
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
        top = 1.0 if kind == "l0" else sys.float_info.max
        try:
            numbers = [float(level) for level in levels.split(",")]
        except ValueError:
            numbers = [math.nan]
        if kind not in KINDS or not all(0 <= level <= top for level in numbers):
            raise SurefootError(
                f"Noise cannot be {spec!r}. Write KIND:LEVEL or KIND:LEVEL,LEVEL,... with a kind "
                f"among {', '.join(KINDS)} and levels from 0 up (at most 1 for l0)."
            )
        found += [Noise(kind, level) for level in numbers]
    return found


class SensorNoise(Wrapper):
    """Distorts what the policy sees. Each run of `each` episodes has the next of `noises`."""

    def __init__(
        self,
        env: VectorEnv,
        noises: list[Noise],
        each: int,
        sensors: Sensors,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(env)
        self._waiting = np.repeat(np.arange(len(noises)), each)
        self._noise = np.zeros(env.size, int)  # of each copy's episode
        self._kinds, self._levels = map(np.array, zip(*noises, strict=True))
        self._sensors, self._rng = sensors, rng

    def reset(self, envs: PerRow, starts: Starts) -> None:
        self._noise[envs], self._waiting = np.split(self._waiting, [len(envs)])
        super().reset(envs, starts)

    def observe(self, envs: PerRow) -> Obs:
        obs, noise = super().observe(envs).copy(), self._noise[envs]
        for kind in dict.fromkeys(self._kinds):
            rows = (self._kinds == kind)[noise]
            obs[rows] = KINDS[kind](
                obs[rows], self._levels[noise[rows], None], self._sensors, self._rng
            )
        return obs
