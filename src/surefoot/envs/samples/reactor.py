"""Process control: an exothermic stirred tank, held at an unstable operating point."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.state_space import StateSpace

STEP, SUBSTEPS = 0.05, 3  # minutes
FEED_CONCENTRATION, FEED_TEMPERATURE = 1.0, 350.0  # mol/L, K; one tank volume a minute
ACTIVATION = 8750.0  # K; the rate constant is 1/min at the feed's temperature
HEATING = 210.0  # K per mol/L that reacts
COOLING = 2.1  # 1/min
JACKET_LAG = 0.1  # minutes
TARGET = 0.5  # mol/L
LIMIT = 375.0  # K


def sensors(states: np.ndarray) -> np.ndarray:
    """The states, with the vapour pressure appended."""
    pressure = 2.5e5 * np.exp((states[..., 1:2] - FEED_TEMPERATURE) / 30)
    return np.concatenate([states, pressure], axis=-1).astype(np.float32)


class Reactor(gym.Env):
    """Keep the product on specification without a thermal runaway.

    Observation: concentration (mol/L), temperature (K), jacket temperature (K), pressure (Pa).
    Action: the coolant valve, from -1 (270 K) to 1 (330 K).
    Reward: 1 at 0.5 mol/L, falling towards 0. Passing 375 K costs 10 and ends the episode.
    """

    failure_rule = "terminated"
    state_space = StateSpace(
        get=lambda env: env.state,
        set=lambda env, state: env.restore(state),
        low=[0.3, 330.0, 280.0],
        high=[0.8, 360.0, 320.0],
        observe=sensors,
        valid=lambda states: states[:, 1] < LIMIT,
    )

    def __init__(self) -> None:
        low, high = np.array([0, 250, 250, 0], np.float32), np.array([1, 500, 350, 5e7], np.float32)
        self.observation_space = gym.spaces.Box(low, high)
        self.action_space = gym.spaces.Box(-1, 1, (1,))

    def restore(self, state: Any) -> np.ndarray:
        """Set the concentration and both temperatures, and return the observation."""
        self.state = np.array(state, np.float64)
        return sensors(self.state)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start near the operating point."""
        super().reset(seed=seed)
        return self.restore(self.np_random.uniform([0.45, 347, 298], [0.55, 354, 302])), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Advance three seconds."""
        concentration, temperature, jacket = self.state.tolist()
        coolant = 300 + 30 * min(max(float(action[0]), -1), 1)
        dt = STEP / SUBSTEPS
        for _ in range(SUBSTEPS):
            rate = concentration * math.exp(ACTIVATION * (1 / FEED_TEMPERATURE - 1 / temperature))
            exchange = FEED_TEMPERATURE - temperature + COOLING * (jacket - temperature)
            concentration += dt * (FEED_CONCENTRATION - concentration - rate)
            temperature += dt * (exchange + HEATING * rate)
            jacket += dt * (coolant - jacket) / JACKET_LAG
            if temperature >= LIMIT:
                break
        runaway = temperature >= LIMIT
        reward = -10.0 if runaway else 1 / (1 + ((concentration - TARGET) / 0.1) ** 2)
        return self.restore((concentration, temperature, jacket)), reward, runaway, False, {}
