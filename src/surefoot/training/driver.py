"""What the two drivers have in common."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surefoot.core.arrays import Actions, Array, Obs, namespace
from surefoot.core.discrete import permitted
from surefoot.core.networks import MLP
from surefoot.core.protocols import Learner
from surefoot.core.records import Starts, Transitions
from surefoot.data.replay import Replay, Scales
from surefoot.learners.dqn import DQN
from surefoot.training.plan import Block, Draws


class Learning(NamedTuple):
    """A learner's state, with its latest loss and any running average of its acting network."""

    state: Any
    loss: Array
    average: MLP | None

    @staticmethod
    def first(learner: Learner, rng: np.random.Generator) -> "Learning":
        """Before any update."""
        state = learner.init(rng)
        average = state.net if learner.settings.average_steps else None
        return Learning(state, np.zeros((), np.float32), average)

    @property
    def delivered(self) -> MLP:
        """The network that a checkpoint keeps."""
        return self.average or self.state.net


def explore(
    learner: Learner, net: MLP, obs: Obs, draws: Draws, scales: Scales, index: Array
) -> Actions:
    """The action at a step of the block: the learner's own, unless a random one is forced."""
    if namespace(obs) is np and draws.forced[index]:  # no need to run the network
        return _allowed(learner, draws.random_action[index][None], obs, draws.action_noise[index])
    own = learner.explore(net, scales.normaliser(obs), draws.action_noise[index])
    return namespace(obs).where(draws.forced[index], draws.random_action[index], own)


def _allowed(learner: Learner, random: Actions, obs: Obs, noise: Array) -> Actions:
    """Random actions within any mask. DQN has no other use for its noise, which seeds the draw."""
    if not (isinstance(learner, DQN) and learner.masked):
        return random
    rng = np.random.default_rng(noise.ravel().view(np.uint32))
    return permitted(random, obs, learner.factors or learner.actions, rng)


def learn(
    learner: Learner,
    replay: Replay,
    learning: Learning,
    ring: jax.Array,
    taken: Array,
    updates: tuple[Array, Array],
    draws: Draws,
    scales: Scales,
) -> Learning:
    """Run a range of the block's updates, once `taken` steps are in the ring."""

    def update(index: Array, learning: Learning) -> Learning:
        widths = learner.noise_width, replay.obs_size
        shape = (learner.settings.batch_size, sum(widths))
        noise = jax.lax.dynamic_slice(draws.noise, (draws.noise_at[index],), (math.prod(shape),))
        own_noise, sensor_noise = jnp.split(noise.reshape(shape), widths[:1], axis=1)
        batch = replay.sample(ring, draws.sampled[index], taken, scales, sensor_noise)
        state, loss = learner.update(learning.state, batch, own_noise, draws.pace)
        average = learning.average
        average = average and optax.incremental_update(state.net, average, draws.average_rate)
        return Learning(state, loss, average)

    return jax.lax.fori_loop(*updates, update, learning)


class Driver(Protocol):
    """Steps simulators and updates learners, for one or more seeds of a job in lockstep."""

    def begin(self, block: Block, draws: Sequence[Draws], scales: Sequence[Scales]) -> None:
        """Take up a block."""
        ...

    def advance(self, step: int, queues: Sequence[Starts], pause: Callable[[], bool]) -> None:
        """Go on from `step` until the block ends, a seed runs out of starts, or `pause()`."""
        ...

    def drain(self) -> list[Transitions]:
        """Each seed's steps since the last call. `origin` says where a start was used."""
        ...

    def needs_start(self, seed: int) -> int:
        """How many of the seed's simulators are between episodes."""
        ...

    def loss(self, seed: int) -> float:
        """The latest loss that can be had without waiting."""
        ...

    def memory(self, seed: int) -> Any:
        """What the driver would go on from, in NumPy arrays. It has a field `learning`."""
        ...
