"""Training on several copies of a slow simulator, against one. Use a quiet machine.

    python benchmarks/copies.py waiting highway

Each is the default job without its closing episodes. The whole of it includes starting the
processes and compiling. highway needs `pip install highway-env`.
"""

import argparse
import tempfile
import time

import gymnasium as gym

import surefoot
from surefoot.training.train import train_seeds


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


def rates(task, steps, n_envs):
    """Steps a second: of training once it is under way, and of the whole job."""
    marks, given = [], {"steps": steps, "n_envs": n_envs, "eval_episodes": 0}

    def tell(stage, done, total, status=str):
        if stage == "Training" and done > total / 10:
            marks.append((done, time.perf_counter()))

    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        (run,) = train_seeds(task, [out], given, None, False, False, tell)
        whole = run.steps / (time.perf_counter() - began)
    (first, start), (last, end) = marks[0], marks[-1]
    return (last - first) / (end - start), whole


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", choices=CASES)
    for name in parser.parse_args().cases:
        task, steps, copies = CASES[name]
        both = zip(rates(task, steps, copies), rates(task, steps, 1), strict=True)
        for part, (several, one) in zip(("training", "whole job"), both, strict=True):
            figures = f"{one:.0f} steps a second alone, {several:.0f} with {copies} copies"
            print(f"{name}, {part}: {figures}: {several / one:.2f} times", flush=True)


if __name__ == "__main__":
    main()
