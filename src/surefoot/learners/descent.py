"""What every fit by gradient descent needs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import optax

from surefoot.core.arrays import Array


def fresh_moments(optimiser: optax.GradientTransformation, params: Any) -> Any:
    """Adam's starting state, all zeros, made without compiling a program for each shape."""
    shapes = jax.eval_shape(optimiser.init, params)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def padded(columns: Sequence[Array]) -> list[Array]:
    """Rows repeated up to a power of two, so that logs of similar size share one program."""
    room = 1 << (len(columns[0]) - 1).bit_length()
    return [np.resize(column, (room, *column.shape[1:])) for column in columns]


def descend(
    optimiser: optax.GradientTransformation,
    params: Any,
    moments: Any,
    gradient: Any,
    pace: Array = 1,
) -> tuple[Any, Any]:
    """One optimiser step, scaled by `pace`: the new parameters and moments."""
    updates, moments = optimiser.update(gradient, moments)
    return jax.tree.map(lambda param, update: param + pace * update, params, updates), moments


def every(period: int, count: Array, change: Callable[[Any], Any], tree: Any) -> Any:
    """`tree`, changed if `count` is a multiple of `period`."""
    if period == 1:
        return change(tree)
    return jax.lax.cond(count % period == 0, change, lambda same: same, tree)
