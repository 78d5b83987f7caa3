"""DQN (Mnih et al., 2015), whose choice of action keeps a margin of safety."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from surefoot.core.arrays import Array, Obs
from surefoot.core.discrete import greedy
from surefoot.core.networks import MLP, Actor, Agent, Normaliser, Readout
from surefoot.core.protocols import Batch
from surefoot.core.settings import LearnerSettings
from surefoot.learners.critics import CriticLearner, Critics, of_action

# Values are large and the gaps between actions small. With this gain on what actions share,
# small weights reach those values, and fitting them hardly disturbs the gaps.
_MEAN_GAIN, _LOGIT_GAIN = 20.0, 10.0


class DQNState(NamedTuple):
    """One critic, which also acts, and its target."""

    net: MLP
    target: MLP
    opt_state: Any


@dataclass(frozen=True)
class DQN:
    """Q-learning with a target network. The loop supplies epsilon-greedy's random actions."""

    settings: LearnerSettings
    obs_size: int
    actions: int  # or the values of all `factors`
    factors: tuple[int, ...] = ()
    masked: bool = False
    noise_width = 0

    @cached_property
    def _critic(self) -> CriticLearner:
        settings = self.settings
        gain = _MEAN_GAIN if settings.atoms == 1 else _LOGIT_GAIN
        readout = Readout(
            self.actions, settings.atoms, settings.caution > 0, settings.caution, gain, self.factors
        )
        rounds = max(1, settings.target_update_interval // settings.train_freq)
        return CriticLearner(settings, readout, rounds * settings.gradient_steps)

    def init(self, rng: np.random.Generator) -> DQNState:
        (net,), _, opt_state = self._critic.init((self.obs_size, *self.settings.net_arch), 1, rng)
        return DQNState(net, net, opt_state)

    def explore(self, net: MLP, x: Obs, noise: Array) -> Array:
        return self._greedy(net(x), x)

    def _greedy(self, values: Array, x: Obs) -> Array:
        """A normaliser leaves the mask as it is."""
        return greedy(values, self.factors, x if self.masked else None)

    def update(
        self, state: DQNState, batch: Batch, noise: Array, pace: Array
    ) -> tuple[DQNState, Array]:
        (net, target, opt_state), readout = state, self._critic.readout
        seen = outputs = target.outputs(batch.next_x)
        if self.settings.sensor_noise:  # it is 0 early in training, and for discrete observations
            noisy = batch.next_x + batch.sensor_noise
            seen = jax.lax.cond(batch.sensor_noise.any(), target.outputs, lambda _: outputs, noisy)
        action = self._greedy(readout(seen), batch.next_x)
        following = [of_action(readout, outputs, action)]
        critics = Critics((net,), (target,), opt_state)
        ((net,), (target,), opt_state), loss = self._critic.fit(critics, batch, following, pace)
        return DQNState(net, target, opt_state), loss

    def agent(self, state: DQNState, normaliser: Normaliser) -> Agent:
        net = replace(state.net, readout=replace(self._critic.readout, caution=0.0))
        return Agent(normaliser, net, (), "q")

    def actor(self, net: MLP, normaliser: Normaliser) -> Actor:
        readout = self._critic.readout
        actor = Actor(normaliser, net, "argmax", factors=self.factors, masked=self.masked)
        if readout.width == self.actions:  # plain values, whose order the gain does not change
            return replace(actor, net=replace(net, readout=None))
        # The gain is linear, so it folds into the last layer.
        weights, biases = (
            (*each[:-1], readout.by_action(each[-1]).reshape(each[-1].shape))
            for each in (net.weights, net.biases)
        )
        net = replace(net, weights=weights, biases=biases, readout=replace(readout, common_gain=1))
        return replace(actor, net=net)
