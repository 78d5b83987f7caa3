"""Steps taken with Gymnasium alone, to be written as users' logs and read back."""

import csv

import gymnasium as gym
import numpy as np

from surefoot.core.records import Transitions
from surefoot.envs.task import Task, open_simulator


def simulator_of(env, **declared):
    return open_simulator(Task(env, **declared))


def play(env, episodes, seed=0):
    """Random steps, each a dictionary."""
    env.action_space.seed(seed)
    steps = []
    for episode in range(episodes):
        obs, first, ended = env.reset(seed=seed + episode)[0], len(steps), False
        while not ended:
            action = env.action_space.sample()
            after, reward, terminated, truncated, info = env.step(action)
            step = {"episode": episode, "step": len(steps) - first, "obs": obs, "action": action}
            step |= {"reward": reward, "next_obs": after, "terminated": bool(terminated)}
            steps.append(step | {"truncated": bool(truncated), "info": info})
            obs, ended = after, terminated or truncated
    return steps


def column(steps, name):
    return np.array([step[name] for step in steps])


def cells(steps, without=()):
    """The header and the rows of a clean file. A vector takes a column for each number."""
    rows = []
    for step in steps:
        row = {}
        for name, value in step.items():
            if name not in ("info", *without):
                numbered = {f"{name}_{i}": x for i, x in enumerate(np.ravel(value).tolist())}
                row |= numbered if np.ndim(value) else {name: value}
        rows.append(row)
    return [list(rows[0]), *([str(value) for value in row.values()] for row in rows)]


def save(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def assert_same(found, expected):
    for name, ours, theirs in zip(Transitions._fields, found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, err_msg=name, strict=True)


class Tank(gym.Env):
    """A Dict observation with a fine sensor. It overflows, and says so in `info`."""

    observation_space = gym.spaces.Dict(
        level=gym.spaces.Box(0, 2e6, (2,), np.float64), valve=gym.spaces.Discrete(3, start=1)
    )
    action_space = gym.spaces.Box(2, 6)

    def __init__(self):
        self.brim = 1e6 + 0.02

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.level = 1e6
        return self._obs(), {"spilt": False}

    def step(self, action):
        self.level += float(action[0]) / 1000
        spilt = self.level > self.brim
        return self._obs(), -float(action[0]), spilt, False, {"spilt": spilt}

    def _obs(self):
        return {"level": np.array([self.level, 1.0]), "valve": int(self.np_random.integers(1, 4))}

    def above_brim(self, obs, action, reward, next_obs, terminated, info):
        return next_obs["level"][0] > self.brim

    def is_spilling(self, *step):
        return self.level > self.brim


def centred_tank(env=Tank, **declared):
    simulator = simulator_of(env, **declared)
    simulator.spaces = simulator.spaces.centred_at(np.array([1e6, 0, 0, 0, 0]))
    return simulator
