"""The action-value networks that TD3 and SAC share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.core.arrays import Array
from surefoot.core.networks import MLP, init_mlp
from surefoot.core.protocols import Batch
from surefoot.core.settings import LearnerSettings
from surefoot.learners.descent import descend, fresh_moments


class Critics(NamedTuple):
    """The critics and their targets."""

    nets: tuple[MLP, ...]
    targets: tuple[MLP, ...]
    moments: Any


def adam(settings: LearnerSettings) -> optax.GradientTransformation:
    """The optimiser of actors and critics alike."""
    return optax.flatten(optax.adam(settings.learning_rate))


def init_critics(settings: LearnerSettings, inputs: int, rng: np.random.Generator) -> Critics:
    """Untrained critics, each equal to its target."""
    sizes = (inputs, *settings.net_arch, 1)
    nets = tuple(init_mlp(rng, sizes, settings.layer_norm) for _ in range(settings.n_critics))
    return Critics(nets, nets, fresh_moments(adam(settings), nets))


def fit_critics(
    settings: LearnerSettings, critics: Critics, batch: Batch, next_value: Array
) -> tuple[Critics, Array]:
    """One step on the squared Bellman error. The targets stay where they are."""
    goal = batch.reward + batch.discount * next_value
    joined = jnp.concatenate([batch.x, batch.action], axis=-1)

    def loss_of(nets: tuple[MLP, ...]) -> Array:
        return sum(jnp.mean((net(joined)[:, 0] - goal) ** 2) for net in nets)

    loss, gradient = jax.value_and_grad(loss_of)(critics.nets)
    nets, moments = descend(adam(settings), critics.nets, critics.moments, gradient)
    return Critics(nets, critics.targets, moments), loss


def follow(critics: Critics, tau: float) -> Critics:
    """Move the targets a share `tau` of the way to the critics."""
    return critics._replace(targets=optax.incremental_update(critics.nets, critics.targets, tau))
