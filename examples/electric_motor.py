"""Current control of a DC motor in gym-electric-motor: `pip install gym-electric-motor`."""

import gymnasium as gym
import numpy as np

import surefoot

STEPS = 4000


def plant():
    """Follow a wandering reference for 200 steps. Too much current trips the drive."""
    name = "gym_electric_motor:Cont-CC-PermExDc-v0"
    env = gym.make(name, visualization=(), disable_env_checker=True)
    return gym.wrappers.TimeLimit(gym.wrappers.FlattenObservation(env), 200)


def controller(obs):
    """A P on the current's error, about the voltage that balances the motor's speed."""
    return np.clip([0.25 + obs[-1] - obs[2]], -1, 1)


# No state space: each reset draws the reference, which a restored state would not bring back.
task = surefoot.Task(plant, failure="terminated")


if __name__ == "__main__":
    alone = surefoot.train(task, STEPS)
    taught = surefoot.train(task, STEPS, teacher=controller)
    print(taught.verdict)
    rivals = {"no teacher": alone, "controller": controller}
    result = surefoot.evaluate(taught, env=task, against=rivals, episodes=10)
    for row in result, *result["against"]:
        print(row.get("name", "taught"), row["mean_return"], row["failure_rate"])
    stressed = surefoot.stress(taught, env=task, kinds=["delay", "actuator"], steps=20_000)
    for kind, point in stressed["breaking_points"].items():
        print(kind, point["status"], point["level"])
