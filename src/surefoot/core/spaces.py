"""Observation and action spaces as plain data, so that a stored policy needs no environment.

Inside Surefoot an observation is a flat float32 vector, less its centre, with discrete parts
one-hot. There follow the recent actions, for a policy that allows for a delay, and last any action
mask. An action is a float32 vector in policy units: [-1, 1] for a Box, unless it is anchored, and
one zero-based index for a Discrete, a MultiDiscrete or a MultiBinary.
"""

import math
import reprlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from surefoot.core.arrays import Array, clip, namespace
from surefoot.core.discrete import MASKS, digits, one_hot, permitted, strides
from surefoot.core.errors import SurefootError
from surefoot.core.parts import Part, nested

_FINE = 2.0**15  # a value this many deviations from zero has few float32 numbers in its range
_WIDEST_UNIT = 1e3  # of an anchored action; a bound further out says nothing of actions' size


@dataclass(frozen=True)
class Spaces:
    """A task's observation and action spaces, and the conversions to and from policy units."""

    observation: tuple[Part, ...]
    action: Part
    recent_actions: int = 0  # how many of its own the policy sees, newest first
    masked: bool = False  # the policy obeys the environment's action mask

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """All that a flat observation holds: the environment's own parts come first."""
        recent = (Part(shape=(self.recent_size,)),) * bool(self.recent_actions)
        return self.observation + recent + (Part(categories=self.mask_size),) * self.masked

    @property
    def mask_size(self) -> int:
        """How many numbers the mask takes."""
        return self.masked * self.action.size

    @cached_property
    def mask_part(self) -> Part | None:
        """The entry of a Dict observation that holds the mask, if one does."""
        held = (part for name in MASKS for part in self.observation if part.path == (name,))
        return next(held, None) if self.masked else None

    @property
    def recent_size(self) -> int:
        """How many numbers the recent actions take. Discrete ones are one-hot."""
        return self.recent_actions * self.action.size

    @cached_property
    def sensed(self) -> Array:
        """Which coordinates of a flat observation come from the environment's sensors."""
        return np.arange(self.obs_size) < sum(part.size for part in self.observation)

    @cached_property
    def obs_size(self) -> int:
        """The length of a flat observation."""
        return sum(part.size for part in self.parts)

    @property
    def discrete(self) -> bool:
        """Whether actions are Discrete, MultiDiscrete or MultiBinary."""
        return self.action.categories > 0

    @property
    def action_width(self) -> int:
        """The length of an action in policy units."""
        return 1 if self.discrete else self.action.size

    @cached_property
    def one_hot(self) -> Array:
        """Which coordinates of a flat observation encode a discrete part, or the mask."""
        return np.concatenate([np.full(p.size, p.categories > 0) for p in self.parts])

    @cached_property
    def precise(self) -> Array:
        """Which coordinates come in a type that holds more digits than float32."""
        wide = [not (p.categories or np.can_cast(p.dtype, np.float32)) for p in self.parts]
        return np.repeat(wide, [part.size for part in self.parts])

    @cached_property
    def centre(self) -> Array:
        """What a flat observation lacks of the environment's own numbers."""
        return np.concatenate([part.centre or np.zeros(part.size) for part in self.parts])

    def centred_at(self, centre: Array) -> "Spaces":
        """These spaces with another centre, of which only `precise` coordinates count."""
        # A centre that float32 holds exactly can be added back by an imported network.
        centre = np.where(self.precise, np.float32(centre), 0)
        blocks = np.split(centre, np.cumsum([part.size for part in self.observation]))
        parts = zip(self.observation, blocks, strict=False)
        centred = (replace(p, centre=tuple(c.tolist()) if c.any() else ()) for p, c in parts)
        return replace(self, observation=tuple(centred))

    def needs_centre(self, exact: Array) -> Array:
        """The coordinates whose changes float32 would lose, in uncentred float64 rows."""
        return self.precise & (abs(exact[0]) > _FINE * exact.std(axis=0))

    def centred_on(self, exact: Array) -> "Spaces":
        """These spaces, centred where the rows need it. A small constant stays as it is."""
        size = abs(exact[0])
        matters = (exact.std(axis=0) > 1e-13 * size) | (size > _FINE)
        return self.centred_at(exact[0] * (self.needs_centre(exact) & matters))

    def read_like(self, run: "Spaces") -> "Spaces":
        """An environment's spaces with a run's key order, centre and units, if its parts match."""
        own = {(part.path, part.size): part for part in self.observation}
        theirs = {(part.path, part.size): part for part in run.observation}
        if own.keys() != theirs.keys():
            return self
        action = replace(self.action, anchored=run.action.anchored, factored=run.action.factored)
        parts = tuple(replace(own[key], centre=part.centre) for key, part in theirs.items())
        return replace(run, observation=parts, action=action)

    def flatten(
        self, obs: Any, dtype: type = np.float32, strict: bool = True
    ) -> tuple[Array, bool]:
        """One observation or a batch as (rows, obs_size), and whether it was a batch.

        Unless `strict`, a value that its Discrete does not have becomes NaN. Recent actions are
        left at zero, as when an episode begins, and any mask allows everything.
        """
        if type(obs) is list and self.lists_singles(obs):
            return np.concatenate([self.flatten(single, dtype, strict)[0] for single in obs]), True
        if len(self.parts) == 1:
            return self.observation[0].flatten(obs, dtype, strict)
        each = (part.flatten(obs, dtype, strict) for part in self.observation)
        blocks, batched = zip(*each, strict=True)
        if len({len(block) for block in blocks}) > 1:
            raise SurefootError(
                "The observation's parts hold different numbers of rows. "
                "Pass one observation, or batch every part alike."
            )
        rest = np.zeros((len(blocks[0]), self.recent_size + self.mask_size), np.float32)
        rest[:, self.recent_size :] = 1
        return np.concatenate([*blocks, rest], axis=1), any(batched)

    def unflatten(self, rows: Array) -> list[Any]:
        """Flat observations, each as the environment would have given it."""
        edges = np.cumsum([part.size for part in self.observation])
        blocks = map(Part.unflatten, self.observation, np.split(rows, edges, axis=1))
        paths = [part.path for part in self.observation]
        return [nested(paths, values) for values in zip(*blocks, strict=True)]

    def block(self, obs: Array, part: Part) -> Array:
        """The columns of flat observations that hold one of the environment's parts."""
        first = sum(p.size for p in self.observation[: self.observation.index(part)])
        return obs[:, first : first + part.size]

    def recent_in(self, obs: Array) -> Array:
        """The recent actions in flat observations."""
        end = self.obs_size - self.mask_size
        return obs[:, end - self.recent_size : end]

    def with_recent(self, obs: Array, recent: Array) -> Array:
        """Flat observations with these recent actions."""
        obs = obs.astype(np.result_type(obs, recent))
        self.recent_in(obs)[:] = recent
        return obs

    def read_mask(self, given: Any, rows: int = 1) -> Array:
        """A mask for each row, or one for all, as flat observations hold it."""
        size = sum(self.action.nvec) or self.action.categories
        try:  # Gymnasium gives a MultiDiscrete's as a tuple of masks
            flags = np.concatenate(given, axis=None) if type(given) is tuple else np.ravel(given)
        except ValueError:
            flags = np.empty(0)
        if flags.size not in (size, rows * size) or not ((flags == 0) | (flags == 1)).all():
            each = "each value of each entry in turn" if self.action.nvec else "each action"
            raise SurefootError(
                f"An action mask must hold {size} flags, one for {each}: True or 1 where it is "
                f"allowed, else False or 0. This one is {reprlib.repr(given)}."
            )
        return self.encode_mask(flags.reshape(-1, size).astype(np.float32))

    def encode_mask(self, flags: Array) -> Array:
        """Rows of the environment's flags, with one for each of a network's outputs."""
        if self.action.factored or not (nvec := self.action.nvec):
            return flags
        xp = namespace(flags)
        return xp.astype(flags @ xp.asarray(self._combinations.T) > len(nvec) - 0.5, xp.float32)

    def masks_in(self, obs: Array) -> Array:
        """The masks in flat observations, as the environment gave them; None without masks."""
        if not self.masked:
            return None
        mask, action = obs[:, -self.mask_size :], self.action
        return (mask if action.factored or not action.nvec else mask @ self._combinations) > 0.5

    @cached_property
    def _combinations(self) -> Array:
        """For each index of a MultiDiscrete action, the flags that it needs."""
        return one_hot(np.arange(self.action.categories)[:, None], self.action.nvec)

    def leaves_a_choice(self, mask: Array) -> Array:
        """Which rows of a mask allow some action."""
        firsts = np.cumsum((0, *self.action.factors[:-1]))
        return np.maximum.reduceat(mask, firsts, axis=1).all(axis=1)

    def permitted(
        self, actions: Array, obs: Array, rng: np.random.Generator | None = None
    ) -> Array:
        """Actions that the observations' masks allow: these, or else the nearest or random ones."""
        return permitted(actions, obs, self.action.coding, rng) if self.masked else actions

    def recent_after(self, recent: Array, actions: Array) -> Array:
        """The recent actions, once `actions` have been taken."""
        if self.discrete:
            actions = one_hot(actions, self.action.coding)
        return namespace(actions).concat([actions, recent], axis=1)[:, : self.recent_size]

    def lists_singles(self, obs: Any) -> bool:
        """Whether `obs` is a list of whole Dict or Tuple observations, not a batch of each part."""
        listed = isinstance(obs, list) and obs and isinstance(obs[0], tuple | dict)
        try:
            has_parts = bool(listed and self.observation[0].path)
            return has_parts and not self.flatten(obs[0], strict=False)[1]
        except SurefootError:
            return False

    def for_unsquashed_actions(self) -> "Spaces":
        """These spaces, anchored if [-1, 1] cannot hold a network's small outputs in a wide box."""
        if self.discrete:  # such a network has outputs for each entry of a MultiDiscrete
            return replace(self, action=replace(self.action, factored=bool(self.action.nvec)))
        *_, middle, radius = self._action_box
        coarse = bool((abs(middle) > 16).any() or (radius > _WIDEST_UNIT).any())
        return replace(self, action=replace(self.action, anchored=coarse or self.action.anchored))

    def to_env(self, actions: Array) -> Array:
        """A batch of actions in policy units, as the environment takes them."""
        xp, part = namespace(actions), self.action
        if part.nvec:
            values = xp.reshape(
                digits(actions, part.nvec) + xp.asarray(part.span[0]), (-1, *part.shape)
            )
            return values.astype(part.dtype) if xp is np else values
        if self.discrete:
            return xp.astype(actions[:, 0], int if xp is np else xp.int32) + self.action.start
        low, high, centre, radius = map(xp.asarray, self._action_box)
        return xp.reshape(clip(centre + radius * actions, low, high), (-1, *self.action.shape))

    def from_env(self, actions: Array) -> Array:
        """A batch of the environment's actions, in policy units."""
        rows = np.reshape(actions, (-1, math.prod(self.action.shape)))
        if nvec := self.action.nvec:
            return ((rows - self.action.span[0]) @ strides(nvec))[:, None].astype(np.float32)
        if self.discrete:
            return (rows - self.action.start).astype(np.float32)
        return ((rows - self._action_box[2]) / self.action_unit).astype(np.float32)

    def random_actions(self, count: int, rng: np.random.Generator, obs: Array = None) -> Array:
        """Uniformly random actions in policy units, among those that any `obs` allow."""
        if self.discrete:
            drawn = rng.integers(self.action.categories, size=(count, 1)).astype(np.float32)
            return drawn if obs is None else self.permitted(drawn, obs, rng)
        low, high = np.clip(self.action_bounds, -1, 1) if self.action.anchored else (-1, 1)
        return rng.uniform(low, high, (count, self.action_width)).astype(np.float32)

    @cached_property
    def action_bounds(self) -> Array:
        """A Box's lowest and highest action, in policy units."""
        return self.from_env(np.clip([self.action.low, self.action.high], -1e30, 1e30))

    @property
    def action_unit(self) -> Array:
        """The size of one policy unit of a Box, in the environment's units."""
        radius = self._action_box[-1]
        return np.where(radius > 0, radius, 1)

    @cached_property
    def _action_box(self) -> tuple[Array, ...]:
        low = np.array(self.action.low, self.action.dtype)
        high = np.array(self.action.high, self.action.dtype)
        if not self.action.anchored:
            # Halved first, or it overflows.
            return low, high, high / 2 + low / 2, high / 2 - low / 2
        anchor = np.clip(np.zeros_like(low), low, high)
        reach = np.maximum(high - anchor, anchor - low)
        return low, high, anchor, np.where(reach > _WIDEST_UNIT, 1, reach)
