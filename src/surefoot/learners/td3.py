"""TD3 (Fujimoto et al., 2018). DDPG is TD3 with one critic, no delay and no target noise."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, clip, namespace
from surefoot.core.fitting import descend, every, init_opt_state
from surefoot.core.networks import MLP, Actor, Agent, Normaliser, init_mlp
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


class TD3State(NamedTuple):
    """The actor, its target and the critics."""

    net: MLP
    target: MLP
    opt_state: Any
    critics: Critics


@dataclass(frozen=True)
class TD3:
    """A deterministic actor that climbs its critic."""

    settings: LearnerSettings
    obs_size: int
    action_width: int

    @property
    def noise_width(self) -> int:
        return self.action_width if self.settings.target_policy_noise else 0

    @property
    def _critic(self) -> CriticLearner:
        settings = self.settings
        return action_critic(settings, settings.policy_delay * settings.target_update_interval)

    def init(self, rng: np.random.Generator) -> TD3State:
        net = init_mlp(rng, (self.obs_size, *self.settings.net_arch, self.action_width))
        sizes = self.obs_size + self.action_width, *self.settings.critic_arch
        critics = self._critic.init(sizes, self.settings.n_critics, rng)
        opt_state = init_opt_state(adam(self.settings), net)
        return TD3State(net, net, opt_state, critics)

    def explore(self, net: MLP, x: Obs, noise: Array) -> Array:
        return clip(namespace(x).tanh(net(x)) + self.settings.action_noise * noise, -1.0, 1.0)

    def update(
        self, state: TD3State, batch: Batch, noise: Array, pace: Array
    ) -> tuple[TD3State, Array]:
        settings, critic = self.settings, self._critic
        next_action: Actions = jnp.tanh(state.target(batch.next_x + batch.sensor_noise))
        if self.noise_width:
            limit = settings.target_noise_clip
            smoothing = clip(settings.target_policy_noise * noise, -limit, limit)
            next_action = clip(next_action + smoothing, -1.0, 1.0)
        following = [estimate(net, batch.next_x, next_action) for net in state.critics.targets]
        critics, loss = critic.fit(state.critics, batch, following, pace)

        def loss_of(net: MLP) -> Array:
            action = jnp.tanh(imitating(net(batch.x + batch.sensor_noise), batch, settings))
            return -critic.merit(critics.nets[:1], batch, action).mean()

        def improve(actor: tuple[MLP, MLP, Any]) -> tuple[MLP, MLP, Any]:
            net, target, opt_state = actor
            net, opt_state = descend(adam(settings), net, opt_state, jax.grad(loss_of)(net), pace)
            return net, critic.follow(net, target, critics.updates), opt_state

        net, target, opt_state = every(settings.policy_delay, critics.updates, improve, state[:3])
        return TD3State(net, target, opt_state, critics), loss

    def agent(self, state: TD3State, normaliser: Normaliser) -> Agent:
        return Agent(normaliser, state.net, state.critics.nets[:1], "deterministic")

    def actor(self, net: MLP, normaliser: Normaliser) -> Actor:
        return Actor(normaliser, net, "tanh")
