"""Training on several copies of a slow simulator, against one. Use a quiet machine.

    python benchmarks/copies.py waiting highway

Each is the whole default job without its closing episodes. Starting the processes and compiling
are included. highway needs `pip install highway-env`.
"""

import argparse
import tempfile
import time

import gymnasium as gym

import surefoot


class Waiting(gym.Wrapper):
    """CartPole behind a connection that takes 5 ms a step."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)


def highway():
    return gym.make("highway_env:highway-fast-v0")


CASES = {  # the task, the steps and the copies
    "waiting": (surefoot.Task(Waiting), 10_000, 4),
    "highway": (surefoot.Task(highway, failure="terminated"), 3000, 2),
}


def rate(task, steps, n_envs):
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        run = surefoot.train(task, steps, out=out, n_envs=n_envs, eval_episodes=0)
        return run.steps / (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", choices=CASES)
    for name in parser.parse_args().cases:
        task, steps, copies = CASES[name]
        several, one = rate(task, steps, copies), rate(task, steps, 1)
        print(f"{name}: {one:.0f} steps a second alone, {several:.0f} with {copies}", end="")
        print(f" copies: {several / one:.2f} times")


if __name__ == "__main__":
    main()
