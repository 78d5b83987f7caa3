"""Soft actor-critic with a learned entropy weight (Haarnoja et al., 2018)."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, namespace
from surefoot.core.networks import (
    MLP,
    Actor,
    Agent,
    Normaliser,
    init_mlp,
    lowest_q,
    split_gaussian,
)
from surefoot.core.protocols import Batch
from surefoot.core.settings import LearnerSettings
from surefoot.learners.critics import Critics, adam, fit_critics, follow, init_critics
from surefoot.learners.descent import descend, fresh_moments


class SACState(NamedTuple):
    """The actor, the entropy's weight and the critics."""

    net: MLP
    log_weight: Array  # of the entropy
    moments: Any
    critics: Critics


def squashed_sample(out: Array, noise: Array) -> tuple[Array, Array]:
    """A tanh-Gaussian action and its log density. Haarnoja et al., appendix C."""
    mean, log_deviation = split_gaussian(out)
    action = jnp.tanh(mean + jnp.exp(log_deviation) * noise)
    log_gaussian = -0.5 * noise**2 - log_deviation - 0.5 * math.log(2 * math.pi)
    return action, jnp.sum(log_gaussian - jnp.log(1 - action**2 + 1e-6), axis=-1)


@dataclass(frozen=True)
class SAC:
    """A stochastic actor whose entropy is held near minus the number of action dimensions."""

    settings: LearnerSettings
    obs_size: int
    action_width: int

    @property
    def noise_width(self) -> int:
        return 2 * self.action_width

    def init(self, rng: np.random.Generator) -> SACState:
        net = init_mlp(rng, (self.obs_size, *self.settings.net_arch, 2 * self.action_width))
        critics = init_critics(self.settings, self.obs_size + self.action_width, rng)
        weight = float(str(self.settings.ent_coef).removeprefix("auto").lstrip("_") or 1)
        log_weight = np.array(math.log(max(weight, 1e-30)), np.float32)
        moments = fresh_moments(adam(self.settings), (net, log_weight))
        return SACState(net, log_weight, moments, critics)

    def explore(self, net: MLP, x: Array, noise: Array) -> Array:
        xp = namespace(x)
        mean, log_deviation = split_gaussian(net(x))
        return xp.tanh(mean + xp.exp(log_deviation) * noise)

    def update(self, state: SACState, batch: Batch, noise: Array) -> tuple[SACState, Array]:
        weight = jnp.exp(state.log_weight)
        next_noise, own_noise = jnp.split(noise, 2, axis=-1)
        next_action, next_log_density = squashed_sample(state.net(batch.next_x), next_noise)
        next_q = lowest_q(state.critics.targets, batch.next_x, next_action)
        next_value = next_q - weight * next_log_density
        critics, loss = fit_critics(self.settings, state.critics, batch, next_value)

        def loss_of(net: MLP) -> tuple[Array, Array]:
            action, log_density = squashed_sample(net(batch.x), own_noise)
            value = lowest_q(critics.nets, batch.x, action) - weight * log_density
            return -value.mean(), -log_density.mean()

        gradient, entropy = jax.grad(loss_of, has_aux=True)(state.net)
        learned = isinstance(self.settings.ent_coef, str)
        surplus = (entropy + self.action_width) * learned
        (net, log_weight), moments = descend(
            adam(self.settings), (state.net, state.log_weight), state.moments, (gradient, surplus)
        )
        return SACState(net, log_weight, moments, follow(critics, self.settings.tau)), loss

    def agent(self, state: SACState, normaliser: Normaliser) -> Agent:
        return Agent(normaliser, state.net, state.critics.nets, "gaussian")

    def actor(self, net: MLP, normaliser: Normaliser) -> Actor:
        width = self.action_width
        mean_only = MLP(
            (*net.weights[:-1], net.weights[-1][:, :width]),
            (*net.biases[:-1], net.biases[-1][:, :width]),
        )
        return Actor(normaliser, mean_only, "tanh")
