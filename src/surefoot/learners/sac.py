"""Soft actor-critic with a learned entropy weight (Haarnoja et al., 2018)."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, Obs, namespace
from surefoot.core.fitting import descend, every, init_opt_state
from surefoot.core.networks import MLP, Actor, Agent, Normaliser, init_mlp, split_gaussian
from surefoot.core.protocols import Batch
from surefoot.core.settings import LearnerSettings
from surefoot.learners.critics import (
    CriticLearner,
    Critics,
    action_critic,
    adam,
    estimate,
    imitating,
)


class SACState(NamedTuple):
    """The actor, the entropy's weight and the critics."""

    net: MLP
    log_weight: Array  # of the entropy, in typical rewards
    opt_state: Any
    critics: Critics


def squashed_sample(out: Array, noise: Array) -> tuple[Array, Array]:
    """A tanh-Gaussian action and its log density. Haarnoja et al., appendix C."""
    mean, log_deviation = split_gaussian(out)
    drawn = mean + jnp.exp(log_deviation) * noise
    log_gaussian = -0.5 * noise**2 - log_deviation - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - drawn - jax.nn.softplus(-2 * drawn))  # of the tanh
    return jnp.tanh(drawn), jnp.sum(log_gaussian - log_slope, axis=-1)


@dataclass(frozen=True)
class SAC:
    """A stochastic actor whose entropy is held near `target_entropy` for each action."""

    settings: LearnerSettings
    obs_size: int
    action_width: int

    @property
    def noise_width(self) -> int:
        return 2 * self.action_width

    @property
    def _critic(self) -> CriticLearner:
        return action_critic(self.settings, self.settings.target_update_interval)

    def init(self, rng: np.random.Generator) -> SACState:
        net = init_mlp(rng, (self.obs_size, *self.settings.net_arch, 2 * self.action_width))
        sizes = self.obs_size + self.action_width, *self.settings.critic_arch
        critics = self._critic.init(sizes, self.settings.n_critics, rng)
        weight = float(str(self.settings.ent_coef).removeprefix("auto").lstrip("_") or 1)
        log_weight = np.array(math.log(max(weight, 1e-30)), np.float32)
        opt_state = init_opt_state(adam(self.settings), (net, log_weight))
        return SACState(net, log_weight, opt_state, critics)

    def explore(self, net: MLP, x: Obs, noise: Array) -> Array:
        xp = namespace(x)
        mean, log_deviation = split_gaussian(net(x))
        return xp.tanh(mean + xp.exp(log_deviation) * noise)

    def update(
        self, state: SACState, batch: Batch, noise: Array, pace: Array
    ) -> tuple[SACState, Array]:
        settings, critic = self.settings, self._critic
        weight = jnp.exp(state.log_weight) * batch.typical_reward
        next_noise, own_noise = jnp.split(noise, 2, axis=-1)
        seen = state.net(batch.next_x + batch.sensor_noise)
        next_action, next_log_density = squashed_sample(seen, next_noise)
        following = [estimate(net, batch.next_x, next_action) for net in state.critics.targets]
        soft = batch._replace(reward=batch.reward - batch.discount * weight * next_log_density)
        critics, loss = critic.fit(state.critics, soft, following, pace)

        def loss_of(net: MLP) -> tuple[Array, Array]:
            out = imitating(net(batch.x + batch.sensor_noise), batch, settings)
            action, log_density = squashed_sample(out, own_noise)
            merit = critic.merit(critics.nets, batch, action) - weight * log_density
            return -merit.mean(), -log_density.mean()

        def improve(actor: tuple[MLP, Array, Any]) -> tuple[MLP, Array, Any]:
            net, log_weight, opt_state = actor
            gradient, entropy = jax.grad(loss_of, has_aux=True)(net)
            learned = isinstance(settings.ent_coef, str)
            surplus = (entropy - settings.target_entropy * self.action_width) * learned
            (net, log_weight), opt_state = descend(
                adam(settings), (net, log_weight), opt_state, (gradient, surplus), pace
            )
            return net, log_weight, opt_state

        net, log_weight, opt_state = every(
            settings.policy_delay, critics.updates, improve, state[:3]
        )
        return SACState(net, log_weight, opt_state, critics), loss

    def agent(self, state: SACState, normaliser: Normaliser) -> Agent:
        return Agent(normaliser, state.net, state.critics.nets, "gaussian")

    def actor(self, net: MLP, normaliser: Normaliser) -> Actor:
        width = self.action_width
        mean_only = MLP(
            (*net.weights[:-1], net.weights[-1][:, :width]),
            (*net.biases[:-1], net.biases[-1][:, :width]),
        )
        return Actor(normaliser, mean_only, "tanh")
