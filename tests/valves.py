"""Probe environments with several discrete entries, or with masks. Each refuses a bad action."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import surefoot


class Valves(gym.Env):
    """Each valve should be set as its own sensor says. With `masked`, that setting is forbidden.

    A valve pays 1 there, 1/2 at the next setting (in a circle), and else nothing.
    """

    def __init__(self, action_space, masked=False):
        self.action_space = action_space
        self.counts = np.ravel(getattr(action_space, "nvec", np.full(action_space.shape, 2)))
        self.first = np.ravel(getattr(action_space, "start", 0))
        self.observation_space = gym.spaces.MultiDiscrete(self.counts)
        self.masked = masked
        if masked:
            self.action_masks = lambda: self.masks_of(self.wanted)

    def masks_of(self, wanted):
        return np.concatenate([np.arange(n) != k for n, k in zip(self.counts, wanted, strict=True)])

    def best(self, obs):
        values = (obs + self.masked) % self.counts + self.first
        return values.reshape(-1, *self.action_space.shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.integers(self.counts)
        return self.wanted, {}

    def step(self, action):
        assert isinstance(action, np.ndarray)
        assert self.action_space.contains(action)
        off = (action.ravel() - self.first - self.wanted) % self.counts
        assert not self.masked or off.all()
        reward = np.mean((off == 0) + 0.5 * (off == 1))
        return self.reset()[0], reward, True, False, {}


class Ledge(gym.Env):
    """Left, stay or right, in a wind. A step towards a near edge is forbidden, and would pay."""

    observation_space, action_space = Box(-2, 2, (1,)), Discrete(3, start=-1)
    failure_rule = "terminated"

    def __init__(self, source="method"):
        self.source = source
        if source == "method":
            self.action_masks = self.allowed
        if source == "observation":
            self.observation_space = Dict(x=Ledge.observation_space, action_mask=MultiBinary(3))
        place = Ledge.place if source == "info" else lambda env, x: env.place(x)[0]
        self.state_space = surefoot.StateSpace(lambda env: [env.x], place, [-0.9], [0.9])

    def allowed(self):
        return np.array([self.x > -0.3, True, self.x < 0.3])

    def place(self, state):
        self.x = float(state[0])
        obs, mask = np.float32([self.x]), {"action_mask": self.allowed().astype(np.int8)}
        if self.source == "observation":
            return {"x": obs} | mask, {}
        return obs, {} if self.source == "method" else mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.place([self.np_random.uniform(-0.6, 0.6)])

    def step(self, action):
        assert type(action) is int
        assert self.allowed()[action + 1]
        obs, info = self.place([self.x + 0.1 * action + self.np_random.normal(0, 0.1)])
        return obs, abs(self.x), abs(self.x) > 1, False, info
