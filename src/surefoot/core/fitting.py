"""Gradient descent: the step that learners take, and the one loop that fits a network to data."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.networks import MLP
from surefoot.core.programs import jit32

if TYPE_CHECKING:  # Optax is slow to import, and loading a policy needs none
    from optax import GradientTransformation

_FEWEST_ROWS = 4096


class Method(NamedTuple):
    """How a network is fitted, by AdamW at a rate that falls along a cosine."""

    loss: Callable[[MLP, MLP, Any, Any], Array]  # of the network, its target, rows and constants
    learning_rate: float
    weight_decay: float = 0.0
    target_rate: float = 0.0  # how far the target network follows at each update


def fit(method: Method, net: MLP, rows: Any, batches: Array, constants: Any = None) -> MLP:
    """`net` after one update for each of `batches`, (updates, batch), which index `rows`."""
    # Rows are repeated up to a power of two, so that logs of similar size share one program.
    room = max(1 << int(batches.max()).bit_length(), _FEWEST_ROWS)
    rows = jax.tree.map(lambda column: np.resize(column, (room, *column.shape[1:])), rows)
    return jax.device_get(_fit(method, net, rows, batches.astype(np.int32), constants))


@partial(jit32, static_argnums=0)
def _fit(method: Method, net: MLP, rows: Any, batches: Array, constants: Any) -> MLP:
    import optax

    schedule = optax.cosine_decay_schedule(method.learning_rate, len(batches))
    optimiser = optax.flatten(optax.adamw(schedule, weight_decay=method.weight_decay))

    def step(carry: tuple[MLP, MLP, Any], batch: Array) -> tuple[tuple[MLP, MLP, Any], None]:
        net, target, opt_state = carry
        drawn = jax.tree.map(lambda column: column.at[batch].get(mode="promise_in_bounds"), rows)
        gradient = jax.grad(method.loss)(net, target, drawn, constants)
        net, opt_state = descend(optimiser, net, opt_state, gradient)
        return (net, optax.incremental_update(net, target, method.target_rate), opt_state), None

    return jax.lax.scan(step, (net, net, init_opt_state(optimiser, net)), batches)[0][0]


def logit_loss(logit: Array, target: Array) -> Array:
    """It has the gradient of the cross-entropy, without the cost of its logarithms."""
    return logit * jax.lax.stop_gradient(jax.nn.sigmoid(logit) - target)


def init_opt_state(optimiser: "GradientTransformation", params: Any) -> Any:
    """Adam's starting state, all zeros, made without compiling a program for each shape."""
    shapes = jax.eval_shape(optimiser.init, params)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def descend(
    optimiser: "GradientTransformation", params: Any, opt_state: Any, gradient: Any, pace: Array = 1
) -> tuple[Any, Any]:
    """One optimiser step, scaled by `pace`: the new parameters and optimiser state."""
    updates, opt_state = optimiser.update(gradient, opt_state, params)
    return jax.tree.map(lambda param, update: param + pace * update, params, updates), opt_state


def every(period: int, count: Array, change: Callable[[Any], Any], tree: Any) -> Any:
    """`tree`, changed if `count` is a multiple of `period`."""
    if period == 1:
        return change(tree)
    return jax.lax.cond(count % period == 0, change, lambda same: same, tree)
