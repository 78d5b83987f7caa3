"""A tiny noisy simulator that counts its own steps and misbehaves on request."""

import gymnasium as gym
import jax
import numpy as np

import surefoot

QUICK = {"steps": 300, "checkpoints": 3, "ensemble": "none", "eval_episodes": 0, "n_steps": 2}


class Drift(gym.Env):
    """A point on a line, pushed left or right. It fails beyond 1.

    `faults` maps a step's number to a function of that step's result, which returns another.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, faults=None):
        self.faults, self.steps, self.resets = faults or {}, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.state = self.np_random.uniform(-0.1, 0.1, 2)
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        speed = 0.8 * self.state[1] + 0.04 * (action - 0.5) + self.np_random.normal(0, 0.01)
        self.state = np.array([self.state[0] + speed, speed])
        result = self.observe(), 1.0 - abs(self.state[0]), bool(abs(self.state[0]) > 1), False, {}
        return self.faults[self.steps](result) if self.steps in self.faults else result

    def observe(self):
        return self.state.astype(np.float32)

    def place(self, state):
        self.state = np.array(state)
        return self.observe()


SPACE = surefoot.StateSpace(lambda env: env.state, Drift.place, [-0.9, -0.05], [0.9, 0.05])


def train(env, out, **changes):
    """A quick run. All such runs share one compiled program."""
    task = {"failure": "terminated", "state_space": SPACE, "episode_cap": 40}
    return surefoot.train(env, out=out, **task | QUICK | changes)


def raising(error):
    def fault(*_):
        raise error

    return fault


def assert_same_training(first, second):
    """Two runs hold the same log and the same checkpoints, bit for bit."""
    np.testing.assert_equal(first.log()._asdict(), second.log()._asdict())
    np.testing.assert_equal(*(jax.tree.leaves(run.actors()) for run in (first, second)))
