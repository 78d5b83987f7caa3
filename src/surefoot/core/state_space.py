"""How to read, set and bound a simulator's state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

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
    """

    get: Callable[[Any], Array]
    set: Callable[[Any, Array], Any]
    low: Array = None
    high: Array = None
    observe: Callable[[Array], Any] | None = None
    valid: Callable[[Array], Array] | None = None
    integer: bool = False
    velocities: Sequence[int] = ()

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
