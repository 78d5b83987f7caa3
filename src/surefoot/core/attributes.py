"""The numbers that an object holds under paths such as `pump.flow` or `cars.0.speed`."""

import dataclasses
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from surefoot.core.arrays import Array

_SEQUENCES = (list, tuple, deque)


def read(holder: Any, path: str) -> Any:
    """Each part of a path is an attribute, a dictionary's key, or a position in a list."""
    for name in path.split("."):
        if isinstance(holder, Mapping):
            holder = holder[name]
        elif name.isdigit():
            holder = holder[int(name)]
        else:
            holder = getattr(holder, name)
    return holder


def write(holder: Any, path: str, value: Any) -> Any:
    """Put a value at a path. Returns the holder, or its changed copy if it is immutable."""
    name, _, rest = path.partition(".")
    old = read(holder, name)
    if rest and (value := write(old, rest, value)) is old:
        return holder
    if isinstance(holder, tuple):
        index = int(name) if name.isdigit() else holder._fields.index(name)  # type: ignore[attr-defined]
        return _sequence_like(holder, [*holder[:index], value, *holder[index + 1 :]])
    if isinstance(holder, Mapping) or name.isdigit():
        holder[name if isinstance(holder, Mapping) else int(name)] = value  # type: ignore[index]
        return holder
    try:
        setattr(holder, name, value)  # not in place: a reset may have aliased a constant
    except dataclasses.FrozenInstanceError:
        return dataclasses.replace(holder, **{name: value})
    except AttributeError:
        if not isinstance(old, np.ndarray):
            raise
        old[...] = value  # a read-only property that gives a view
    return holder


def numbers(value: Any) -> Array:
    """A number, an array, or any nest of lists, tuples and dictionaries of them, as one vector."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, _SEQUENCES):
        return np.concatenate([np.empty(0), *map(numbers, value)])
    if not (isinstance(value, int | float) or hasattr(value, "__array__")):
        raise TypeError(f"it holds a {type(value).__name__}, not numbers")
    if (array := np.asarray(value)).dtype.kind not in "biuf":
        raise TypeError(f"it holds {array.dtype}, not real numbers")
    return array.astype(np.float64).ravel()


def like(old: Any, vector: Array) -> Any:
    """The inverse of `numbers`, in the types and shapes of `old`.

    An integer that is given a fraction becomes a float, since resets often write `speed = 0`.
    """
    if isinstance(old, Mapping):
        keys = sorted(old, key=str)
        new = dict(zip(keys, like([old[key] for key in keys], vector), strict=True))
        return old | new if isinstance(old, dict) else new
    if isinstance(old, _SEQUENCES):
        blocks = np.split(vector, np.cumsum([numbers(item).size for item in old], dtype=int))
        return _sequence_like(old, list(map(like, old, blocks)))
    dtype = np.asarray(old).dtype
    if dtype.kind == "b":
        vector = vector >= 0.5
    elif dtype.kind != "f" and (vector % 1).any():
        return float(vector[0]) if np.isscalar(old) else vector.reshape(old.shape).copy()
    array = vector.astype(dtype).reshape(np.shape(old))
    if isinstance(old, np.ndarray):
        return array
    return type(old)(array.item()) if isinstance(old, int | float | np.generic) else _as(old, array)


def _as(old: Any, array: Array) -> Array:
    """JAX arrays stay such, as their owner may update them through `at`."""
    return old.__array_namespace__().asarray(array) if hasattr(old, "at") else array


def _sequence_like(old: Any, items: Sequence[Any]) -> Any:
    if isinstance(old, deque):
        return deque(items, old.maxlen)
    return old._make(items) if hasattr(old, "_make") else type(old)(items)
