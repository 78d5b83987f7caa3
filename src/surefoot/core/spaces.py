"""Observation and action spaces as plain data, so that a stored policy needs no environment.

Inside Surefoot an observation is a flat float32 vector, with discrete parts one-hot. An action is
a float32 vector in policy units: [-1, 1] for a Box, and a zero-based index for a Discrete.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from surefoot.core.arrays import Array, clip, namespace
from surefoot.core.errors import SurefootError

MAX_SIZE = 10_000  # numbers in one part of a space


@dataclass(frozen=True)
class Part:
    """One Box or Discrete, alone or inside a Dict or Tuple."""

    path: tuple[str | int, ...] = ()
    shape: tuple[int, ...] = ()
    categories: int = 0  # 0 for a Box
    start: int = 0
    low: tuple[float | None, ...] = ()  # None where unbounded
    high: tuple[float | None, ...] = ()
    dtype: str = "float32"

    @property
    def size(self) -> int:
        """How many numbers the part takes when flattened."""
        return self.categories or math.prod(self.shape)

    def flatten(self, obs: Any) -> tuple[Array, bool]:
        """This part of one observation or a batch, as (rows, size), and whether it was a batch."""
        try:
            for key in self.path:
                obs = obs[key]
            values = np.array(obs, dtype=np.float32)
        except (LookupError, TypeError, ValueError) as error:
            raise SurefootError(
                f"{self._name} could not be read as numbers of shape {self.shape} ({error!r}). "
                "If it came from `reset()`, unpack it first: `obs, info = env.reset()`."
            ) from error
        batched = values.shape != self.shape
        if batched and values.shape[1:] != self.shape:
            raise SurefootError(
                f"{self._name} has shape {values.shape}, but the observation space has shape "
                f"{self.shape}. Pass one observation, or a batch along a first axis."
            )
        rows = values.reshape(-1, math.prod(self.shape))
        return (self._one_hot(rows) if self.categories else rows), batched

    @property
    def _name(self) -> str:
        return "The observation" + "".join(f"[{key!r}]" for key in self.path)

    def _one_hot(self, rows: Array) -> Array:
        hot = rows == np.arange(self.start, self.start + self.categories)
        if np.count_nonzero(hot) != len(rows):
            raise SurefootError(
                f"{self._name} is {rows[~hot.any(1)][0, 0]:g}, but must be a whole number from "
                f"{self.start} to {self.start + self.categories - 1}."
            )
        return hot.astype(np.float32)


@dataclass(frozen=True)
class Spaces:
    """A task's observation and action spaces, and the conversions to and from policy units."""

    observation: tuple[Part, ...]
    action: Part

    @cached_property
    def obs_size(self) -> int:
        """The length of a flat observation."""
        return sum(part.size for part in self.observation)

    @property
    def discrete(self) -> bool:
        """Whether actions are Discrete."""
        return self.action.categories > 0

    @property
    def action_width(self) -> int:
        """The length of an action in policy units."""
        return 1 if self.discrete else self.action.size

    @cached_property
    def one_hot(self) -> Array:
        """Which coordinates of a flat observation encode a Discrete."""
        return np.concatenate([np.full(p.size, p.categories > 0) for p in self.observation])

    def flatten(self, obs: Any) -> tuple[Array, bool]:
        """One observation or a batch as (rows, obs_size), and whether it was a batch."""
        if type(obs) is list and self.lists_singles(obs):
            return np.concatenate([self.flatten(single)[0] for single in obs]), True
        if len(self.observation) == 1:
            return self.observation[0].flatten(obs)
        blocks, batched = zip(*(part.flatten(obs) for part in self.observation), strict=True)
        if len({len(block) for block in blocks}) > 1:
            raise SurefootError(
                "The observation's parts hold different numbers of rows. "
                "Pass one observation, or batch every part alike."
            )
        return np.concatenate(blocks, axis=1), any(batched)

    def lists_singles(self, obs: Any) -> bool:
        """Whether `obs` is a list of whole Dict or Tuple observations, not a batch of each part."""
        listed = isinstance(obs, list) and obs and isinstance(obs[0], tuple | dict)
        try:
            return bool(listed and self.observation[0].path) and not self.flatten(obs[0])[1]
        except SurefootError:
            return False

    def to_env(self, actions: Array) -> Array:
        """A batch of actions in policy units, as the environment takes them."""
        xp = namespace(actions)
        if self.discrete:
            return xp.astype(actions[:, 0], int if xp is np else xp.int32) + self.action.start
        low, high, centre, radius = map(xp.asarray, self._action_box)
        return xp.reshape(clip(centre + radius * actions, low, high), (-1, *self.action.shape))

    def from_env(self, actions: Array) -> Array:
        """A batch of the environment's actions, in policy units."""
        rows = np.reshape(actions, (-1, self.action_width))
        if self.discrete:
            return (rows - self.action.start).astype(np.float32)
        _, _, centre, radius = self._action_box
        return ((rows - centre) / np.where(radius > 0, radius, 1)).astype(np.float32)

    def random_actions(self, count: int, rng: np.random.Generator) -> Array:
        """Uniformly random actions, in policy units."""
        if self.discrete:
            return rng.integers(self.action.categories, size=(count, 1)).astype(np.float32)
        return rng.uniform(-1, 1, (count, self.action_width)).astype(np.float32)

    @cached_property
    def _action_box(self) -> tuple[Array, ...]:
        low = np.array(self.action.low, self.action.dtype)
        high = np.array(self.action.high, self.action.dtype)
        return low, high, (high + low) / 2, (high - low) / 2
