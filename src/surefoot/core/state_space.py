"""How to read, set and bound a simulator's state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from surefoot.core import attributes, observing
from surefoot.core.arrays import Array, States
from surefoot.core.errors import SurefootError


@dataclass(frozen=True, eq=False)
class StateSpace:
    """Lets Surefoot choose where episodes start.

    Args:
        get: `get(env)` returns the state as a vector. `env` is the unwrapped environment.
        set: `set(env, state)` writes a state just after a reset, and returns the observation.
        low: The lower corner of the box that wide starts are drawn from. Without a box, they
            are snapshots of states that training visited.
        high: The upper corner. A coordinate whose bounds are equal stays fixed.
        observe: `observe(states)` gives a batch's observations. Scoring the box needs it;
            without it, visited states are scored.
        valid: `valid(states)` says which of a batch are possible and not already terminal.
        integer: States are whole numbers, and both bounds are included.
        velocities: The indices of the state's velocities, which training then pushes.
        inferred: Surefoot worked out part of `set`, so a few steps must confirm it.
    """

    get: Callable[[Any], Array]
    set: Callable[[Any, Array], Any]
    low: Array = None
    high: Array = None
    observe: Callable[[Array], Any] | None = None
    valid: Callable[[Array], Array] | None = None
    integer: bool = False
    velocities: Sequence[int] = ()
    inferred: bool = False

    @classmethod
    def of(
        cls, *paths: str, observation: Callable[[Any], Any] | str | None = None, **fields: Any
    ) -> "StateSpace":
        """The state space whose vector is the numbers in some attributes, in this order.

        Args:
            *paths: Attributes of the unwrapped environment, such as `"x"`, `"pump.flow"` or
                `"cars.0.speed"`. Each holds a number, an array, or lists or tuples of them.
            observation: `observation(env)` gives the present observation; or the name of such a
                method. By default, it is made as `reset` makes it.
            **fields: Any others of `StateSpace`, such as `low`, `high` and `velocities`.
        """
        named = all(isinstance(path, str) and path for path in paths)
        if not (paths and named and len(set(paths)) == len(paths)):
            raise SurefootError(
                f"`StateSpace.of` cannot take {paths!r}. Name each attribute once, as an argument "
                "of its own: StateSpace.of('x', 'pump.flow')."
            )
        get, write = partial(_get, paths), partial(_set, paths, observation)
        return cls(get, write, inferred=observation is None, **fields)

    def __post_init__(self) -> None:
        indices = np.array(self.velocities, ndmin=1)
        if indices.size and (indices.dtype.kind not in "iu" or indices.ndim > 1 or self.integer):
            raise SurefootError(
                f"A state space's `velocities` cannot be {self.velocities!r}. List the indices of "
                "real-valued coordinates, such as [1, 3]."
            )
        object.__setattr__(self, "velocities", tuple(indices.tolist()))
        if self.low is None and self.high is None:
            return
        low, high = (np.array(bound, np.float64, ndmin=1) for bound in (self.low, self.high))
        if low.shape != high.shape or low.ndim != 1 or not np.isfinite([low, high]).all():
            raise SurefootError(
                f"A state space's bounds must be two finite vectors of one length, but low is "
                f"{self.low} and high is {self.high}. Leave both out to start from visited states."
            )
        if (low > high).any():
            raise SurefootError(f"A state space's low {low} exceeds its high {high}. Swap them.")
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", high)

    @property
    def has_box(self) -> bool:
        """Whether wide starts come from a box, not from snapshots."""
        return self.low is not None

    @property
    def free(self) -> Array:
        """The coordinates along which the box has any width."""
        return np.flatnonzero(self.high > self.low)

    def from_unit(self, points: Array) -> Array:
        """Points of the unit cube over the free coordinates, as states."""
        states = np.tile(self.low, (len(points), 1))
        offsets = points * (self.high - self.low + self.integer)[self.free]
        states[:, self.free] += np.floor(offsets) if self.integer else offsets
        return states

    def allows(self, states: States) -> Array:
        """Which states may start an episode."""
        if self.valid is None:
            return np.ones(len(states), bool)
        allowed = np.asarray(self.valid(states), bool)
        if allowed.shape != (len(states),):
            raise SurefootError(
                f"The state space's `valid` gave shape {allowed.shape} for {len(states)} states. "
                "It takes a batch: index it as `states[:, i]`, and return one flag per row."
            )
        return allowed

    def pushed(
        self, states: States, visited: States, size: float, rng: np.random.Generator
    ) -> Array:
        """States with noise on their velocities, of `size` deviations among `visited`."""
        if max(map(abs, self.velocities)) >= states.shape[1]:
            raise SurefootError(
                f"The state space's `velocities` are {list(self.velocities)}, but its `get` gives "
                f"{states.shape[1]} coordinates. Count them from 0."
            )
        moved, columns = states.copy(), list(self.velocities)
        noise = rng.standard_normal((len(states), len(columns)))
        moved[:, columns] += size * visited[:, columns].std(axis=0) * noise
        return moved

    def displaced(self, states: States, offsets: States) -> Array:
        """States moved along their velocities, or else all coordinates, where they stay valid."""
        moving = list(self.velocities) or (self.free if self.has_box else slice(None))
        moved = states.copy()
        moved[:, moving] += np.broadcast_to(offsets, states.shape)[:, moving]
        return np.where(self.allows(moved)[:, None], moved, states)

    def sample(self, count: int, rng: np.random.Generator, visited: States = ()) -> Array:
        """Wide starts: valid states drawn uniformly from the box, or else from `visited`."""
        found: list[Array] = []
        for _ in range(100):
            draws = max(count, 64)
            if self.has_box:
                states = self.from_unit(rng.random((draws, len(self.free))))
            else:
                states = visited[rng.integers(len(visited), size=draws)]
            found.append(states[self.allows(states)])
            if sum(map(len, found)) >= count:
                return np.concatenate(found)[:count]
        raise SurefootError(
            "Fewer than 1 in 100 drawn states pass the state space's `valid`. Narrow its bounds."
        )


def _blocks(paths: Sequence[str], env: Any) -> list[Array]:
    blocks = []
    for path in paths:
        try:
            blocks.append(attributes.numbers(attributes.read(env, path)))
        except (AttributeError, LookupError, TypeError) as error:
            raise SurefootError(
                f"The state's {path!r} cannot be read: {error}. Name attributes of "
                f"{type(env).__name__} that hold numbers after a reset. `surefoot check` finds "
                "them, where no state space is declared."
            ) from None
    return blocks


def _get(paths: Sequence[str], env: Any) -> Array:
    return np.concatenate(_blocks(paths, env))


def _set(paths: tuple[str, ...], observation: Any, env: Any, state: Array) -> Any:
    state, ends = np.asarray(state, np.float64), np.cumsum([b.size for b in _blocks(paths, env)])
    if state.shape != (ends[-1],):
        raise SurefootError(
            f"A state of {state.size} numbers does not fit {', '.join(paths)}, which hold "
            f"{ends[-1]}. Each attribute must keep its size, from the reset on."
        )
    for path, block in zip(paths, np.split(state, ends[:-1]), strict=True):
        try:
            attributes.write(env, path, attributes.like(attributes.read(env, path), block))
        except AttributeError as error:
            raise SurefootError(
                f"The state's {path!r} cannot be written: {error}. Name the attribute behind it."
            ) from None
    return observing.observation(env, observation, paths, state)
