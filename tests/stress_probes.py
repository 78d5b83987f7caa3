"""Plants and controllers whose breaking points can be worked out by hand."""

import gymnasium as gym
import numpy as np

from surefoot import Task


class Gauge(gym.Env):
    """One step. The action must be within 0.3 of `load` times the reading, or the plant trips."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-8, 8)
    failure_rule = "terminated"

    def __init__(self, flaw=0.0):
        self.flaw, self.load, self.steps = flaw, 1.0, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.choice([-1, 1], 1).astype(np.float32)
        return self.obs, {}

    def step(self, action):
        self.steps += 1
        missed = abs(action[0] - self.load * self.obs[0]) > 0.3
        tripped = bool(missed or self.np_random.random() < self.flaw)
        return self.obs, 1.0 - tripped, tripped, True, {}


def gauge(flaw=0.0):
    return Task(Gauge(flaw), episode_cap=1, parameters=["load"])


def unpaid(obs, action, reward, next_obs, terminated, info):
    return not reward


def echo(obs):
    return obs


def balance(obs):
    """Holds CartPole up."""
    return int(obs @ [0.1, 0.5, 10, 2] > 0)


class Integrator:
    """A controller with a memory, which holds CartPole up for a while."""

    def __init__(self):
        self.total = 0.0

    def reset(self):
        self.total = 0.0

    def __call__(self, obs):
        self.total += obs[2]
        return int(obs[2] + 0.05 * self.total > 0)


GAIN = 1.0


def scaled(obs):
    return GAIN * obs
