"""A goal with hazards on the way: an episode may end in success or in failure."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.state_space import StateSpace

STEP = 0.2  # s
SIDE = 10.0  # m
THRUST, DRAG = 2.0, 1.0  # m/s², 1/s
GOAL, GOAL_RADIUS = (9.0, 5.0), 0.7
MINES, MINE_RADIUS = ((3.0, 5.0), (3.0, 1.5), (3.0, 8.5), (6.2, 3.2), (6.2, 6.8)), 0.9


def in_the_open(states: np.ndarray) -> np.ndarray:
    """Which states lie outside the goal and every mine."""
    to_mines = np.linalg.norm(states[:, None, :2] - np.array(MINES), axis=2)
    to_goal = np.linalg.norm(states[:, :2] - GOAL, axis=1)
    return (to_mines.min(axis=1) > MINE_RADIUS) & (to_goal > GOAL_RADIUS)


class Minefield(gym.Env):
    """Fly a hovercraft across a walled field, between five mines.

    Observation: position (m) and velocity (m/s). Action: thrust along each axis.
    Reward: metres gained towards the goal, less 0.02 a step. The goal pays 10 and a mine costs 20.
    Both end the episode.
    """

    state_space = StateSpace(
        get=lambda env: env.state,
        set=lambda env, state: env.restore(state),
        low=[0, 0, -1, -1],
        high=[SIDE, SIDE, 1, 1],
        observe=lambda states: states,
        valid=in_the_open,
        velocities=[2, 3],
    )

    @staticmethod
    def failure_rule(
        obs: Any, action: Any, reward: float, next_obs: Any, terminated: bool, info: dict
    ) -> bool:
        """Only a mine is a failure."""
        return info["hit_mine"]

    def __init__(self) -> None:
        top = THRUST / DRAG
        low, high = (
            np.array([0, 0, -top, -top], np.float32),
            np.array([SIDE, SIDE, top, top], np.float32),
        )
        self.observation_space = gym.spaces.Box(low, high)
        self.action_space = gym.spaces.Box(-1, 1, (2,))

    def restore(self, state: Any) -> np.ndarray:
        """Set the state, and return the observation."""
        self.state = np.array(state, np.float64)
        return self.state.astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start at rest, near the wall opposite the goal."""
        super().reset(seed=seed)
        return self.restore((*self.np_random.uniform([0.5, 3.0], [1.5, 7.0]), 0, 0)), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Advance a fifth of a second."""
        x, y, vx, vy = self.state.tolist()
        before = math.dist((x, y), GOAL)
        x, vx = _move(x, vx, float(action[0]))
        y, vy = _move(y, vy, float(action[1]))
        distance = math.dist((x, y), GOAL)
        hit = any(math.dist((x, y), mine) <= MINE_RADIUS for mine in MINES)
        arrived = distance <= GOAL_RADIUS
        reward = before - distance - 0.02 + 10 * arrived - 20 * hit
        return self.restore((x, y, vx, vy)), reward, hit or arrived, False, {"hit_mine": hit}


def _move(position: float, velocity: float, thrust: float) -> tuple[float, float]:
    velocity += STEP * (THRUST * min(max(thrust, -1), 1) - DRAG * velocity)
    position += STEP * velocity
    return (position, velocity) if 0 <= position <= SIDE else (min(max(position, 0), SIDE), 0.0)
