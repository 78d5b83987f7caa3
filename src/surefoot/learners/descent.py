"""Parameters with their optimiser's state."""

from typing import Any

import jax
import numpy as np
import optax


def fresh_moments(optimiser: optax.GradientTransformation, params: Any) -> Any:
    """Adam's starting state, all zeros, made without compiling a program for each shape."""
    shapes = jax.eval_shape(optimiser.init, params)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def descend(
    optimiser: optax.GradientTransformation, params: Any, moments: Any, gradient: Any
) -> tuple[Any, Any]:
    """One optimiser step: the new parameters and moments."""
    updates, moments = optimiser.update(gradient, moments)
    return optax.apply_updates(params, updates), moments
