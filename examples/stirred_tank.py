"""Concentration control of pcgym's stirred-tank reactor: `pip install pcgym`."""

import gymnasium as gym
import numpy as np
import pcgym

import surefoot

STEPS = 3000
LOW, HIGH = np.array([0.8, 315, 0.8]), np.array([0.95, 335, 0.95])  # mol/L, K, and the setpoint
TANK = {
    "model": "cstr",
    "N": 61,
    "tsim": 25,
    "SP": {"Ca": [0.86] * 30 + [0.89] * 31},
    "x0": np.array([0.87, 323, 0.86]),
    "o_space": {"low": LOW, "high": HIGH},
    "a_space": {"low": np.array([295]), "high": np.array([302])},  # the coolant, in K
    "r_scale": {"Ca": 1000},
}


class Plant(gym.Wrapper):
    """Adds seeded starts and a trip at 328 K. pcgym calls its time limit a termination."""

    def __init__(self):
        super().__init__(pcgym.make_env(TANK))

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self.env, seed=seed)  # pcgym ignores the seed
        self.env.env_params["x0"][:2] = self.np_random.uniform([0.85, 320], [0.89, 326])
        return self.env.reset()

    def step(self, action):
        obs, reward, out_of_time, _, info = self.env.step(action)
        tripped = bool(self.env.state[1] > 328)
        return obs, reward - 100 * tripped, tripped, out_of_time, info


class PI:
    """Warm the coolant while too much of the reactant is left."""

    def reset(self):
        self.total = 0.0

    def __call__(self, obs):
        error = obs[0] - obs[2]
        self.total += error
        return np.clip([0.4 + 2 * error + 0.2 * self.total], -1, 1)


controller = PI()
space = surefoot.StateSpace.of(
    "t", "state", observation=lambda env: 2 * (env.state - LOW) / (HIGH - LOW) - 1
)
task = surefoot.Task(Plant, failure="terminated", state_space=space, episode_cap=60)


if __name__ == "__main__":
    alone = surefoot.train(task, STEPS)
    taught = surefoot.train(task, STEPS, teacher=controller)
    print(taught.verdict)
    rivals = {"no teacher": alone, "controller": controller}
    result = surefoot.evaluate(taught, env=task, against=rivals, episodes=10)
    for row in result, *result["against"]:
        print(row.get("name", "taught"), row["mean_return"], row["failure_rate"])
    stressed = surefoot.stress(taught, env=task, kinds=["delay", "bias"], steps=5000)
    for kind, point in stressed["breaking_points"].items():
        print(kind, point["status"], point["level"])
