"""TD3 (Fujimoto et al., 2018). DDPG is TD3 with one critic, no delay and no target noise."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.core.arrays import Array, clip, namespace
from surefoot.core.networks import MLP, Actor, Agent, Normaliser, init_mlp, lowest_q
from surefoot.core.protocols import Batch
from surefoot.core.settings import LearnerSettings
from surefoot.learners.critics import Critics, adam, fit_critics, follow, init_critics
from surefoot.learners.descent import descend, fresh_moments


class TD3State(NamedTuple):
    """The actor, its target and the critics."""

    net: MLP
    target: MLP
    moments: Any
    critics: Critics
    updates: Array


@dataclass(frozen=True)
class TD3:
    """A deterministic actor that climbs its critic."""

    settings: LearnerSettings
    obs_size: int
    action_width: int

    @property
    def noise_width(self) -> int:
        return self.action_width if self.settings.target_policy_noise else 0

    def init(self, rng: np.random.Generator) -> TD3State:
        net = init_mlp(rng, (self.obs_size, *self.settings.net_arch, self.action_width))
        critics = init_critics(self.settings, self.obs_size + self.action_width, rng)
        moments = fresh_moments(adam(self.settings), net)
        return TD3State(net, net, moments, critics, np.zeros((), np.int32))

    def explore(self, net: MLP, x: Array, noise: Array) -> Array:
        return clip(namespace(x).tanh(net(x)) + self.settings.action_noise * noise, -1.0, 1.0)

    def update(self, state: TD3State, batch: Batch, noise: Array) -> tuple[TD3State, Array]:
        settings = self.settings
        next_action = jnp.tanh(state.target(batch.next_x))
        if self.noise_width:
            limit = settings.target_noise_clip
            smoothing = clip(settings.target_policy_noise * noise, -limit, limit)
            next_action = clip(next_action + smoothing, -1.0, 1.0)
        next_value = lowest_q(state.critics.targets, batch.next_x, next_action)
        critics, loss = fit_critics(settings, state.critics, batch, next_value)
        state = state._replace(critics=critics, updates=state.updates + 1)
        if settings.policy_delay == 1:
            return self._improve(state, batch), loss
        due = state.updates % settings.policy_delay == 0
        return jax.lax.cond(due, self._improve, lambda state, _: state, state, batch), loss

    def _improve(self, state: TD3State, batch: Batch) -> TD3State:
        def loss_of(net: MLP) -> Array:
            return -lowest_q(state.critics.nets[:1], batch.x, jnp.tanh(net(batch.x))).mean()

        gradient = jax.grad(loss_of)(state.net)
        net, moments = descend(adam(self.settings), state.net, state.moments, gradient)
        target = optax.incremental_update(net, state.target, self.settings.tau)
        critics = follow(state.critics, self.settings.tau)
        return TD3State(net, target, moments, critics, state.updates)

    def agent(self, state: TD3State, normaliser: Normaliser) -> Agent:
        return Agent(normaliser, state.net, state.critics.nets[:1], "deterministic")

    def actor(self, net: MLP, normaliser: Normaliser) -> Actor:
        return Actor(normaliser, net, "tanh")
