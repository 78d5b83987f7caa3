"""What a start selector is given, and what it may return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from surefoot.core.arrays import Array, Obs, States
from surefoot.core.errors import SurefootError
from surefoot.core.networks import Agent
from surefoot.core.records import Starts
from surefoot.core.settings import StartSettings
from surefoot.core.spaces import Spaces
from surefoot.core.state_space import StateSpace
from surefoot.data.episodes import History

Score = Callable[[Agent, Array, np.random.Generator], Array]
"""`(agent, obs, rng) -> scores`, for a batch of flat observations. Higher is chosen sooner."""


@dataclass(frozen=True, kw_only=True)
class StartContext:
    """The run at the moment when an episode needs a start."""

    settings: StartSettings
    spaces: Spaces
    state_space: StateSpace
    state_size: int
    history: History
    agent: Callable[[], Agent]  # call it for the model as it stands
    progress: float  # from 0 to 1 over training
    gamma: float
    episode_cap: int
    seed: int
    rng: np.random.Generator  # use no other, and a resumed run chooses as an unbroken one

    @property
    def own_share(self) -> float | None:
        """The share of own resets that the settings ask for now, if they ask for one."""
        first, final = self.settings.own_share, self.settings.final_own_share
        if final is None:
            return first
        return (first or 0.0) * (1 - self.progress) + final * self.progress

    def observe(self, states: States) -> Array:
        """The flat observations of a batch of states."""
        assert self.state_space.observe is not None
        obs, _ = self.spaces.flatten(self.state_space.observe(states))
        if len(obs) != len(states):
            raise SurefootError(
                f"The state space's `observe` gave {len(obs)} observations for {len(states)} "
                "states. It takes a batch: index it as `states[:, i]`."
            )
        return obs

    def score(self, score: Score, obs: Obs) -> Array:
        """Apply a score to observations, and check its result."""
        scores = np.asarray(score(self.agent(), obs, self.rng), np.float32)
        if scores.shape != (len(obs),) or not np.isfinite(scores).all():
            raise SurefootError(
                f"At step {self.history.steps:,} the start score did not give one finite number "
                f"for each of {len(obs)} observations. Check the score, or the learning rate."
            )
        return scores


class StartSelector(Protocol):
    """Chooses where the next episodes start."""

    def __call__(self, context: StartContext) -> Starts | Array | None:
        """One state, a batch for the next few episodes, or None for the environment's reset."""
        ...
