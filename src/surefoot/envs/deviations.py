"""The units of perturbations: how widely a task's observations and states vary."""

from collections import deque
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerRow, States, stream
from surefoot.core.records import Transitions
from surefoot.envs.simulator import Simulator
from surefoot.envs.vector import VectorEnv, Wrapper

_SAMPLE = 4096
_FEWEST_STEPS = 32  # between two measurements


class Deviations(NamedTuple):
    """For each coordinate of a flat observation, and for `state` of a state."""

    obs: Array
    noise: Array  # the unit of a sensor noise's level
    low: Array
    high: Array
    state: Array


def deviations_of(simulator: Simulator, obs: Obs, states: States, noise_units: str) -> Deviations:
    """Observations are taken over the state box, which all runs share, or else over `obs`."""
    space, spaces = simulator.state_space, simulator.spaces
    if space and space.has_box and space.observe:
        obs, _ = spaces.flatten(space.observe(space.sample(_SAMPLE, stream(0, "sensors"))))
    spread = obs.std(0)
    unit = spread if noise_units == "spread" else np.ones(spaces.obs_size)
    return Deviations(spread, unit, obs.min(0), obs.max(0), states.std(0))


class Measured(Wrapper):
    """Measures the deviations as training goes on, beneath the noise that would inflate them."""

    def __init__(self, env: VectorEnv, simulator: Simulator, noise_units: str) -> None:
        super().__init__(env)
        self._simulator, self._noise_units = simulator, noise_units
        self._seen: deque[tuple[Obs, States]] = deque(maxlen=_SAMPLE // env.size + 1)
        self._steps, self._due = 0, _FEWEST_STEPS
        nothing = np.zeros((1, env.spaces.obs_size))
        self.deviations = deviations_of(simulator, nothing, nothing[:, :1], noise_units)

    def step(self, envs: PerRow, actions: Actions) -> Transitions:
        rows = self.env.step(envs, actions)
        self._seen.append((rows.obs, rows.state))
        self._steps += len(envs)
        if self._steps >= self._due:
            obs, states = map(np.concatenate, zip(*self._seen, strict=True))
            self.deviations = deviations_of(self._simulator, obs, states, self._noise_units)
            self._due += min(self._steps, _SAMPLE // 2)
        return rows
