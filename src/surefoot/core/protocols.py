"""The interfaces between packages."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerMember, PerRow
from surefoot.core.networks import MLP, Actor, Agent, Normaliser
from surefoot.core.records import Choice
from surefoot.core.settings import LearnerSettings

FailureRule = Callable[[Any, Any, float, Any, bool, dict[str, Any]], bool]
"""`(obs, action, reward, next_obs, terminated, info) -> bool`, in the environment's own units."""


class Policy(Protocol):
    """Anything that rollouts can run: flat observations in, actions in policy units out."""

    def __call__(self, obs: Obs, allowed: PerMember = None) -> Choice:
        """Act on (batch, obs_size). `allowed`, (members, batch), limits who may act."""
        ...


class Batch(NamedTuple):
    """Normalised transitions for one update. The target is `reward + discount * next value`."""

    x: Obs
    action: Actions
    reward: PerRow
    next_x: Obs
    discount: PerRow
    failed: PerRow  # the target of the risk is `failed + risk_discount * next risk`
    risk_discount: PerRow
    sensor_noise: Array  # added to what the actor sees
    caution: Array  # one number: the setting, as far as it has come in
    imitation: Array  # one number: 1 over how far the policy may stray from `action`
    typical_reward: Array  # one number, scaled like the rewards


class Learner(Protocol):
    """An off-policy algorithm. It is hashable and holds no state, so programs compile once."""

    @property
    def settings(self) -> LearnerSettings:
        """How it trains."""
        ...

    @property
    def noise_width(self) -> int:
        """How many standard normal numbers an update needs for each sampled transition."""
        ...

    def init(self, rng: np.random.Generator) -> Any:
        """The untrained state. Its field `net` is the network that acts."""
        ...

    def explore(self, net: MLP, x: Obs, noise: Array) -> Array:
        """Training actions for normalised observations, given standard normal noise."""
        ...

    def update(self, state: Any, batch: Batch, noise: Array, pace: Array) -> tuple[Any, Array]:
        """One gradient step at `pace` times the learning rate: the new state, and its loss."""
        ...

    def agent(self, state: Any, normaliser: Normaliser) -> Agent:
        """The model as it stands, for scoring starts."""
        ...

    def actor(self, net: MLP, normaliser: Normaliser) -> Actor:
        """The deterministic policy, for a checkpoint."""
        ...
