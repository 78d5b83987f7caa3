"""Environments of a step or two, whose right answers can be worked out by hand."""

import gymnasium as gym
import numpy as np

from surefoot import StateSpace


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


class Trip(gym.Env):
    """Each step costs 1, unless the high action trips the plant: that pays 1, and may end it."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, discrete, ends=True):
        self.action_space = gym.spaces.Discrete(2) if discrete else gym.spaces.Box(-1, 1)
        self.ends = ends

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        tripped = bool(np.sum(action) > 0.5)
        obs = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return obs, 1.0 if tripped else -1.0, tripped and self.ends, False, {}


class Slider(gym.Env):
    """A mass that feels the action as a force, and whose speed is marked as a velocity."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1)

    def __init__(self, **space):
        space = {"velocities": [1]} | space
        self.state_space = StateSpace(get=lambda env: env.state, set=Slider.put, **space)

    def put(self, state):
        self.state = np.array(state)
        return self.state.astype(np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.put(self.np_random.uniform(-1, 1, 2)), {}

    def step(self, action):
        x, speed = self.state
        obs = self.put([x + 0.1 * speed, 0.9 * speed + 0.1 * float(action[0])])
        return obs, -abs(x), False, False, {}
