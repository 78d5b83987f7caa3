"""DQN (Mnih et al., 2015)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.core.arrays import Array
from surefoot.core.networks import MLP, Actor, Agent, Normaliser, greedy, init_mlp
from surefoot.core.protocols import Batch
from surefoot.core.settings import LearnerSettings
from surefoot.learners.descent import descend, fresh_moments

_COMMON_GAIN = 20.0
_HUBER_DELTA = 30.0  # in typical rewards: a failure's error must count in full


def q_values(out: Array) -> Array:
    """A network's outputs as Q-values, with what all actions share amplified.

    Values are large and the gaps between actions small. With the gain, small weights reach those
    values, and fitting them hardly disturbs the gaps. The order of the actions is unchanged.
    """
    return out + (_COMMON_GAIN - 1) * out.mean(axis=-1, keepdims=True)


class DQNState(NamedTuple):
    """The Q-network and its target."""

    net: MLP
    target: MLP
    moments: Any
    updates: Array


@dataclass(frozen=True)
class DQN:
    """Q-learning with a target network. The loop supplies epsilon-greedy's random actions."""

    settings: LearnerSettings
    obs_size: int
    actions: int
    noise_width = 0

    @property
    def _optimiser(self) -> optax.GradientTransformation:
        limit = optax.clip_by_global_norm(self.settings.max_grad_norm)
        return optax.flatten(optax.chain(limit, optax.adam(self.settings.learning_rate)))

    def init(self, rng: np.random.Generator) -> DQNState:
        sizes = (self.obs_size, *self.settings.net_arch, self.actions)
        net = init_mlp(rng, sizes, self.settings.layer_norm)
        return DQNState(net, net, fresh_moments(self._optimiser, net), np.zeros((), np.int32))

    def explore(self, net: MLP, x: Array, noise: Array) -> Array:
        return greedy(net(x))

    def update(self, state: DQNState, batch: Batch, noise: Array) -> tuple[DQNState, Array]:
        settings = self.settings
        goal = batch.reward + batch.discount * q_values(state.target(batch.next_x)).max(axis=-1)
        taken = batch.action == jnp.arange(self.actions)

        def loss_of(net: MLP) -> Array:
            value = jnp.sum(q_values(net(batch.x)) * taken, axis=-1)
            return optax.huber_loss(value, goal, delta=_HUBER_DELTA).mean()

        loss, gradient = jax.value_and_grad(loss_of)(state.net)
        net, moments = descend(self._optimiser, state.net, state.moments, gradient)
        updates = state.updates + 1
        rounds = max(1, settings.target_update_interval // settings.train_freq)
        rate = jnp.where(updates % (rounds * settings.gradient_steps) == 0, settings.tau, 0.0)
        target = optax.incremental_update(net, state.target, rate)
        return DQNState(net, target, moments, updates), loss

    def agent(self, state: DQNState, normaliser: Normaliser) -> Agent:
        net = state.net  # `q_values` is linear, so it folds into the last layer
        weights, biases = ((*x[:-1], q_values(x[-1])) for x in (net.weights, net.biases))
        return Agent(normaliser, MLP(weights, biases, layer_norm=net.layer_norm), (), "q")

    def actor(self, net: MLP, normaliser: Normaliser) -> Actor:
        return Actor(normaliser, net, "argmax")
