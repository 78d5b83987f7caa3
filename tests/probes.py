"""Environments of a step or two, whose right answers can be worked out by hand."""

import gymnasium as gym
import numpy as np

from surefoot import StateSpace


class Constant(gym.Env):
    """Pays 1 a step. Its one-step episodes either terminate or run out of time."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, action_space, terminates):
        self.action_space, self.terminates = action_space, terminates

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, self.terminates, not self.terminates, {}


class Match(gym.Env):
    """One step, which pays most for the action that the observation calls for."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, discrete):
        self.action_space = gym.spaces.Discrete(2, start=5) if discrete else gym.spaces.Box(2, 6)

    def wanted(self, obs):
        discrete = isinstance(self.action_space, gym.spaces.Discrete)
        return 5 + (obs > 0) if discrete else 4 + obs

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.choice([-1, 1], 1).astype(np.float32)
        return self.obs, {}

    def step(self, action):
        return self.obs, -float(np.sum((action - self.wanted(self.obs)) ** 2)), True, False, {}


class Ledge(gym.Env):
    """A point that drifts right, and falls off at 1. Actions push it left or leave it be."""

    observation_space = gym.spaces.Box(-2, 2, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, box=True):
        bounds = {"low": [-1], "high": [0.9], "observe": lambda states: states} if box else {}
        self.state_space = StateSpace(get=lambda env: [env.x], set=Ledge.put, **bounds)
        self.failure_rule = "terminated"

    def put(self, state):
        self.x = float(state[0])
        return np.array([self.x], np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.put([self.np_random.uniform(-1, -0.9)]), {}

    def step(self, action):
        obs = self.put([self.x + (0.05 if action else -0.02 * (self.x + 1))])
        return obs, 1.0, self.x >= 1, False, {}
