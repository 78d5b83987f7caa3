"""Several action dimensions: an overhead crane with a swinging load."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.state_space import StateSpace

STEP = 0.1  # s
GRAVITY = 9.81
DRIVE, FRICTION, AIR = 1.5, 0.3, 0.05  # m/s², 1/s, 1/s
HOIST = 0.5  # m/s
SHORTEST, TARGET_ROPE, LONGEST = 1.0, 2.5, 3.0  # m
END_STOP, SWING_LIMIT = 4.0, 0.3  # m, rad


def within_limits(states: np.ndarray) -> np.ndarray:
    """Which states are clear of the end stops, and swing less than the limit."""
    swing = np.hypot(states[:, 2], states[:, 6])
    return (np.abs(states[:, [0, 4]]).max(axis=1) < END_STOP) & (swing < SWING_LIMIT)


class Crane(gym.Env):
    """Bring the load to rest 2.5 m below the middle of the bay.

    Observation: position, speed, swing angle and swing rate along the bridge; the same four along
    the runway; and the rope's length. Action: both drives, and the hoist.
    Reward: 1 with the load on its mark, falling with distance. An end stop, or a swing of 0.3 rad,
    costs 10 and ends the episode.
    """

    failure_rule = "terminated"
    state_space = StateSpace(
        get=lambda env: env.state,
        set=lambda env, state: env.restore(state),
        low=[-3.5, -1.0, -0.2, -0.3] * 2 + [SHORTEST],
        high=[3.5, 1.0, 0.2, 0.3] * 2 + [LONGEST],
        observe=lambda states: states,
        valid=within_limits,
        velocities=[1, 3, 5, 7],
    )

    def __init__(self) -> None:
        high = np.array([5, 6, 1, 5] * 2 + [LONGEST], np.float32)
        self.observation_space = gym.spaces.Box(-high, high)
        self.action_space = gym.spaces.Box(-1, 1, (3,))

    def restore(self, state: Any) -> np.ndarray:
        """Set the state, and return the observation."""
        self.state = np.array(state, np.float64)
        return self.state.astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start at rest somewhere in the bay, with the load raised."""
        super().reset(seed=seed)
        x, y, rope = self.np_random.uniform([-2.5, -2.5, SHORTEST], [2.5, 2.5, 1.5])
        return self.restore((x, 0, 0, 0, y, 0, 0, 0, rope)), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Advance a tenth of a second."""
        *axes, before = self.state.tolist()
        bridge, runway, hoist = (min(max(float(value), -1), 1) for value in action)
        rope = min(max(before + STEP * HOIST * hoist, SHORTEST), LONGEST)
        paying_out = (rope - before) / STEP
        x = _move(axes[:4], bridge, rope, paying_out)
        y = _move(axes[4:], runway, rope, paying_out)
        swing = math.hypot(x[2], y[2])
        tripped = max(abs(x[0]), abs(y[0])) >= END_STOP or swing >= SWING_LIMIT
        load = (x[0] + rope * math.sin(x[2]), y[0] + rope * math.sin(y[2]), rope * math.cos(swing))
        reward = -10.0 if tripped else 1 / (1 + math.dist(load, (0, 0, TARGET_ROPE)))
        return self.restore((*x, *y, rope)), reward, tripped, False, {}


def _move(axis: list[float], drive: float, rope: float, paying_out: float) -> tuple[float, ...]:
    """One axis of a pendulum on a driven pivot. At these angles the two axes barely couple."""
    position, speed, angle, rate = axis
    push = DRIVE * drive - FRICTION * speed
    torque = -GRAVITY * math.sin(angle) - push * math.cos(angle) - 2 * paying_out * rate
    speed += STEP * push
    rate += STEP * (torque / rope - AIR * rate)
    return position + STEP * speed, speed, angle + STEP * rate, rate
