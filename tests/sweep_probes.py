"""Simulators that misbehave on cue. Workers import them by name."""

import json
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

MARKER = "SUREFOOT_TEST_MARKER"
REPAIRED = "SUREFOOT_TEST_REPAIRED"


class Steady(gym.Env):
    """Five steps that each pay 1, whatever the policy does."""

    observation_space = gym.spaces.Box(-10, 10, (2,))
    action_space = gym.spaces.Discrete(2)
    taken = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.time, self.taken = self.time + 1, self.taken + 1
        if self.taken == 60:
            self.misbehave()
        return np.array([self.time, action], np.float32), 1.0, self.time == 5, False, {}

    def misbehave(self):
        pass


class Raises(Steady):
    def misbehave(self):
        if REPAIRED not in os.environ:
            raise RuntimeError("=the solver gave up")


class KillsOnce(Steady):
    def misbehave(self):
        try:
            Path(os.environ[MARKER]).touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)


class KillsLate(Steady):
    """Dawdles until the sweep beside the marker has stored a second commit, and then dies once."""

    def step(self, action):
        if not (marker := Path(os.environ[MARKER])).exists():
            time.sleep(0.05)
            for manifest in marker.parent.glob("store/*/run/manifest.json"):
                if json.loads(manifest.read_text())["ledger"]["training"] > 5:
                    KillsOnce.misbehave(self)
        return super().step(action)


class KillsAlways(Steady):
    def misbehave(self):
        os.kill(os.getpid(), signal.SIGKILL)
