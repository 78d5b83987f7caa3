"""dm-control's cartpole-balance, through Shimmy: `pip install dm-control shimmy`."""

import gymnasium as gym
import numpy as np

import surefoot

STEPS = 5000


class Plant(gym.Wrapper):
    """The suite never ends an episode early. Here a lean of 30° or the rail's end does."""

    def __init__(self):
        env = gym.make("shimmy:dm_control/cartpole-balance-v0")
        super().__init__(gym.wrappers.FlattenObservation(env))

    def step(self, action):
        obs, reward, _, truncated, info = self.env.step(action)
        return obs, reward, bool(abs(obs[2]) > 0.5 or abs(obs[0]) > 1.7), truncated, info


def controller(obs):
    """A PD on the lean, and a weaker one on the cart's position."""
    position, _, lean, speed, spin = obs
    return np.clip([3 * lean + 0.8 * spin + 0.1 * position + 0.2 * speed], -1, 1)


# The state space and the parameters that `physics` scales are built in for dm-control.
task = surefoot.Task(Plant, failure="terminated")


if __name__ == "__main__":
    alone = surefoot.train(task, STEPS)
    taught = surefoot.train(task, STEPS, teacher=controller)
    print(taught.verdict)
    rivals = {"no teacher": alone, "controller": controller}
    result = surefoot.evaluate(taught, env=task, against=rivals, episodes=10)
    for row in result, *result["against"]:
        print(row.get("name", "taught"), row["mean_return"], row["failure_rate"])
    stressed = surefoot.stress(taught, env=task, kinds=["delay", "physics"], steps=50_000)
    for kind, point in stressed["breaking_points"].items():
        print(kind, point["status"], point["level"])
