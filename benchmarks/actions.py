"""How MultiDiscrete actions learn with the defaults, beside SB3's PPO and a hand-written rule.

python benchmarks/actions.py [--steps 10000] [--seeds 3]
"""

import argparse
import json
import tempfile
import time

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

import surefoot

FIRST_SEED = 2000
EPISODES, CAP = 10, 100


class Axes(gym.Env):
    """Unstable axes, each with a thruster of so many levels, to be kept near 0."""

    failure_rule = "terminated"

    def __init__(self, levels, axes):
        self.levels, self.action_space = levels, gym.spaces.MultiDiscrete([levels] * axes)
        self.observation_space = gym.spaces.Box(-9, 9, (axes,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.5, 0.5, self.action_space.shape)
        return np.float32(self.x), {}

    def step(self, action):
        thrust = 0.1 * (2 * action / (self.levels - 1) - 1)
        self.x = 1.05 * self.x + thrust + self.np_random.normal(0, 0.02, self.x.shape)
        return np.float32(self.x), 1 - 2 * abs(self.x).mean(), abs(self.x).max() > 1, False, {}


def mean_return(env, act):
    total = 0.0
    for seed in range(EPISODES):
        (obs, _), over = env.reset(seed=seed), False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, over = total + reward, terminated or truncated
    return round(float(total) / EPISODES, 1)


def compare(levels, axes, steps, seed):
    env = gym.wrappers.TimeLimit(Axes(levels, axes), CAP)
    with tempfile.TemporaryDirectory() as out:
        began = time.process_time()
        ours = surefoot.load(surefoot.train(env, steps=steps, seed=seed, eval_episodes=0, out=out))
        seconds = time.process_time() - began
    theirs = PPO("MlpPolicy", env, seed=seed).learn(steps)
    policies = {
        "surefoot": lambda obs: ours.predict(obs)[0],
        "ppo": lambda obs: theirs.predict(obs, deterministic=True)[0],
        "rule": lambda obs: np.round((np.clip(-10.5 * obs, -1, 1) + 1) * (levels - 1) / 2),
    }
    returns = {name: mean_return(env, act) for name, act in policies.items()}
    return {"nvec": [levels] * axes, "seed": seed, "cpu_seconds": round(seconds, 1), **returns}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=3)
    asked = parser.parse_args()
    for shape in ((3, 6), (5, 4)):
        for seed in range(FIRST_SEED, FIRST_SEED + asked.seeds):
            print(json.dumps(compare(*shape, asked.steps, seed)), flush=True)
