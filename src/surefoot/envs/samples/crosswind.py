"""A vehicle with random dynamics and discrete actions: a lorry crossing a bridge in gusts."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.state_space import StateSpace

STEP = 0.1  # s
SPEED = 20.0  # m/s
HALF_LANE = 2.0  # m
STEERING, YAW_LAG = 0.15, 0.4  # the steady yaw rate in rad/s; seconds
GUST, GUST_TIME = 8.0, 2.0  # the wind's standard deviation in m/s; its correlation time in s
SIDESLIP, WEATHERVANE = 0.04, 0.005  # m/s and rad/s, for each m/s of wind


class Crosswind(gym.Env):
    """Stay in the lane.

    Observation: offset from the lane's centre (m), heading (rad), yaw rate (rad/s), wind (m/s).
    Action: steer left, straight or right.
    Reward: 1 at the centre and 0.5 at the edge. Leaving the lane costs 10 and ends the episode.
    """

    failure_rule = "terminated"
    state_space = StateSpace(
        get=lambda env: env.state,
        set=lambda env, state: env.restore(state),
        low=[-1.8, -0.08, -0.15, -16.0],
        high=[1.8, 0.08, 0.15, 16.0],
        observe=lambda states: states,
        valid=lambda states: np.abs(states[:, 0]) < HALF_LANE,
        velocities=[2],
    )

    def __init__(self) -> None:
        high = np.array([5, math.pi, 1, 100], np.float32)
        self.observation_space = gym.spaces.Box(-high, high)
        self.action_space = gym.spaces.Discrete(3)

    def restore(self, state: Any) -> np.ndarray:
        """Set the state, and return the observation."""
        self.state = np.array(state, np.float64)
        return self.state.astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start near the centre, in a light wind."""
        super().reset(seed=seed)
        return self.restore(self.np_random.uniform(-1, 1, 4) * (0.3, 0.01, 0.01, 4.0)), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Advance a tenth of a second."""
        offset, heading, yaw_rate, wind = self.state.tolist()
        memory = math.exp(-STEP / GUST_TIME)
        wind = memory * wind + GUST * math.sqrt(1 - memory**2) * self.np_random.standard_normal()
        yaw_rate += STEP * (STEERING * (int(action) - 1) + WEATHERVANE * wind - yaw_rate) / YAW_LAG
        heading += STEP * yaw_rate
        offset += STEP * (SPEED * math.sin(heading) + SIDESLIP * wind)
        off_road = abs(offset) >= HALF_LANE
        reward = -10.0 if off_road else 1 - 0.5 * (offset / HALF_LANE) ** 2
        return self.restore((offset, heading, yaw_rate, wind)), reward, off_road, False, {}
