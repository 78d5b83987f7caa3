"""A probe whose probability of failure is known, and a calibrated run on it."""

import gymnasium as gym
import numpy as np
import pytest

import surefoot


class Ledge(gym.Env):
    """Whatever the action, each step fails with a chance of `x` squared over 5, where `x` > 0."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.put([self.np_random.uniform(-1, 1)]), {}

    def put(self, state):
        self.x = np.array(state, np.float32)
        return self.x.copy()

    def step(self, action):
        fell = self.np_random.random() < max(self.x[0], 0) ** 2 / 5
        return self.x.copy(), 1.0, bool(fell), False, {}


@pytest.fixture(scope="session")
def ledge():
    space = surefoot.StateSpace(get=lambda env: env.x, set=Ledge.put, low=[-1], high=[1])
    return surefoot.Task(Ledge, "terminated", space, episode_cap=10)


@pytest.fixture(scope="session")
def ledge_run(ledge, tmp_path_factory):
    """Its delivered policy is the last checkpoint alone."""
    return surefoot.train(
        ledge,
        steps=12_000,
        calibration_steps=6000,
        horizon=5,
        ensemble="none",
        starts="env",
        train_freq=50,
        checkpoints=2,
        eval_episodes=0,
        seed=100,
        out=tmp_path_factory.mktemp("ledge"),
    )


@pytest.fixture(scope="session")
def guarded_run(tmp_path_factory):
    """The default job on CartPole."""
    out = tmp_path_factory.mktemp("guarded")
    return surefoot.train("CartPole-v1", 10_000, seed=100, eval_episodes=0, out=out)


@pytest.fixture
def states():
    """CartPole observations, from safe to hopeless."""
    box = np.array([2.4, 2.0, 0.2, 2.0], np.float32)
    return box * np.random.default_rng(100).uniform(-1, 1, (10_000, 4)).astype(np.float32)
