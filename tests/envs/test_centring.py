"""A sensor with a large offset keeps its meaning through training and resuming."""

import gymnasium as gym
import numpy as np
import pytest

import surefoot
from surefoot.envs.spaces import centre_sensors
from surefoot.envs.task import Task, open_simulator

QUICK = {"ensemble": "none", "checkpoints": 2, "eval_episodes": 0, "episode_cap": 10}


class Walk(gym.Env):
    """Always starts at `offset`, and moves by `stride`. The second sensor is a constant."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, offset=52.0, stride=1e-7, dtype=np.float64, declared=None):
        self.offset, self.stride, self.dtype = offset, stride, dtype
        self.observation_space = gym.spaces.Box(0, 10**13, (2,), declared or dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.offset
        return self.step(0.5)[0], {}

    def step(self, action):
        self.at += self.stride * (2 * action - 1)
        return np.array([self.at, 3], self.dtype), 1.0, False, False, {}


@pytest.mark.parametrize(
    ("env", "centred"),
    [
        (Walk(), [0]),
        (Walk(declared=np.float32), [0]),
        (Walk(10**12, 1, np.int64), [0]),
        (Walk(52, 0.1), []),
        (Walk(52, 1e-4, np.float32), []),
        ("Humanoid-v5", []),
    ],
)
def test_which_sensors_get_a_centre(env, centred):
    centre_sensors(simulator := open_simulator(Task(env)))
    assert np.flatnonzero(simulator.spaces.centre).tolist() == centred


def assert_keeps_the_strides(run):
    log = run.log()
    strides = (log.next_obs - log.obs)[:, 0]
    np.testing.assert_allclose(strides, 1e-7 * (2 * log.action[:, 0] - 1), rtol=1e-3)
    np.testing.assert_allclose(log.obs[:, 0] + run.manifest.spaces.centre[0], 52, atol=2e-6, rtol=0)


def test_the_log_keeps_small_changes_when_resumed(tmp_path):
    first = surefoot.train(Walk, 300, out=tmp_path, **QUICK)
    assert (first.ledger["check"], first.steps) == (8, 300)
    assert_keeps_the_strides(surefoot.train(Walk, 400, out=tmp_path, resume=True))
    assert surefoot.evaluate(tmp_path, env=Walk, episodes=1)["env_differs"] is None


@pytest.mark.parametrize("bound", [np.finfo(np.float32).max, 1e10])
def test_bounds_that_stand_for_no_limit_are_refused(bound, tmp_path):
    env = Walk()
    env.action_space = gym.spaces.Box(np.float32([0]), np.float32([bound]))
    with pytest.raises(surefoot.SurefootError, match="no limit"):
        surefoot.train(env, 300, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_float64_sensor_in_a_float32_box_keeps_its_digits_through_resuming(tmp_path):
    surefoot.train(Walk(declared=np.float32), 60, out=tmp_path, net_arch=[4], **QUICK)
    run = surefoot.train(Walk(declared=np.float32), 80, out=tmp_path, resume=True)
    assert_keeps_the_strides(run)
