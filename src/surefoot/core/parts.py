"""The Boxes and discrete spaces that an observation or an action is made of."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.discrete import Categories
from surefoot.core.errors import SurefootError

MAX_SIZE = 10_000  # numbers in one part of a space
MAX_ACTIONS = 2**24  # float32 holds every index up to here


@dataclass(frozen=True)
class Part:
    """One Box, Discrete or MultiDiscrete, alone or inside a Dict or Tuple."""

    path: tuple[str | int, ...] = ()
    shape: tuple[int, ...] = ()
    categories: int = 0  # 0 for a Box; of a MultiDiscrete action, its combinations
    start: int = 0
    low: tuple[float | None, ...] = ()  # None where unbounded
    high: tuple[float | None, ...] = ()
    dtype: str = "float32"
    centre: tuple[float, ...] = ()  # subtracted from an observation before it becomes float32
    anchored: bool = False  # policy units count from the action nearest zero, not the box's middle
    nvec: tuple[int, ...] = ()  # a MultiDiscrete's, flattened
    starts: tuple[int, ...] = ()  # likewise
    factored: bool = False  # networks see each of its entries apart, not each combination

    def __post_init__(self) -> None:
        if self.centre and (self.categories or len(self.centre) != self.size):
            raise ValueError("a space's centre does not fit its shape")
        if self.nvec and not len(self.nvec) == len(self.starts) == math.prod(self.shape):
            raise ValueError("a space's `nvec` does not fit its shape")

    @property
    def factors(self) -> tuple[int, ...]:
        """How many values each entry has, if networks see them apart."""
        return self.nvec if self.factored else ()

    @property
    def coding(self) -> Categories:
        """How networks encode an action; 0 for a Box."""
        return self.factors or self.categories

    @cached_property
    def span(self) -> Array:
        """The first and the last value of each entry of a discrete space, (2, entries)."""
        first = np.array(self.starts or [self.start])
        return np.stack([first, first + (self.nvec or self.categories) - 1])

    @cached_property
    def columns(self) -> tuple[Array, Array]:
        """For each one-hot column of an observation, the entry and the value that it stands for."""
        values = [np.arange(first, last + 1) for first, last in self.span.T]
        return np.arange(len(values)).repeat(self.nvec or self.categories), np.concatenate(values)

    @property
    def size(self) -> int:
        """How many numbers the part takes when flattened."""
        return sum(self.factors) or self.categories or math.prod(self.shape)

    def within(self, obs: Any) -> Any:
        """This part of a whole observation."""
        return reduce(getitem, self.path, obs)

    def flatten(self, obs: Any, dtype: type, strict: bool) -> tuple[Array, bool]:
        """This part of one observation or a batch, as (rows, size), and whether it was a batch."""
        try:
            values: Array = np.array(self.within(obs), dtype=np.float64 if self.centre else dtype)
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
        if self.centre:
            rows = (rows - self.centre).astype(dtype)
        return (self._one_hot(rows, strict) if self.categories else rows), batched

    def unflatten(self, rows: Array) -> Array:
        """Rows of this part, in its own shape and type. Whole numbers are the nearest ones."""
        if self.nvec:
            blocks = np.split(rows, np.cumsum(self.nvec)[:-1], axis=1)
            rows = np.column_stack([block.argmax(axis=1) for block in blocks]) + self.starts
        elif self.categories:
            return (rows.argmax(axis=1) + self.start).tolist()
        values = rows + np.array(self.centre) if self.centre else rows
        values = values if "float" in self.dtype else np.round(values)
        return values.astype(self.dtype).reshape(-1, *self.shape)

    @property
    def _name(self) -> str:
        return "The observation" + "".join(f"[{key!r}]" for key in self.path)

    def _one_hot(self, rows: Array, strict: bool) -> Array:
        entries, values = self.columns
        hot = (rows[:, entries] if self.nvec else rows) == values
        if np.count_nonzero(hot) != rows.size:
            known = np.logical_or.reduceat(hot, np.unique(entries, return_index=True)[1], axis=1)
            if not strict:
                return np.where(known[:, entries], hot, np.nan).astype(np.float32)
            row, entry = np.argwhere(~known)[0]
            raise SurefootError(
                f"{self._name} is {rows[row, entry]:g}{f' at entry {entry}' * bool(self.nvec)}, "
                f"but must be a whole number from {self.span[0, entry]} to {self.span[1, entry]}."
            )
        return hot.astype(np.float32)


def nested(paths: Sequence[tuple[str | int, ...]], values: Sequence[Any]) -> Any:
    """The Dicts and Tuples that hold each value at its path."""
    if not paths[0]:
        return values[0]
    inner: dict[str | int, list[Any]] = {}
    for path, value in zip(paths, values, strict=True):
        inner.setdefault(path[0], []).append((path[1:], value))
    built = {key: nested(*zip(*items, strict=True)) for key, items in inner.items()}
    return tuple(built.values()) if list(built) == list(range(len(built))) else built
