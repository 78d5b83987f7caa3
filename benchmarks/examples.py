"""The worked examples' tasks: Surefoot, with and without a teacher, SB3's SAC and the controller.

    pip install '.[examples]'
    python benchmarks/examples.py electric_motor stirred_tank cartpole_balance --seeds 3

Each run appends one JSON line to `--log`, and the table is made from all its lines. A run that the
log holds is not repeated. Failures are counted, and episodes run, with Gymnasium alone.
"""

import argparse
import json
import runpy
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC

import surefoot

FOLDER = Path(__file__).parents[1] / "examples"
EXAMPLES = ["electric_motor", "stirred_tank", "cartpole_balance"]
METHODS = {
    "default": "Surefoot",
    "teacher": "Surefoot with the teacher",
    "sac": "SB3's SAC",
    "controller": "The controller",
}
EPISODES, FIRST_SEED = 20, 2000


class Counted(gym.Wrapper):
    """Counts steps and failures. In every example, termination is failure."""

    steps = failures = 0

    def step(self, action):
        result = self.env.step(action)
        self.steps, self.failures = self.steps + 1, self.failures + bool(result[2])
        return result


def learn(method, example, env, seed):
    """A function from an observation to an action."""
    if method == "controller":
        return example["controller"]
    if method == "sac":
        policy = SAC("MlpPolicy", env, seed=seed).learn(example["STEPS"])
    else:
        task = replace(example["task"], env=env)
        teacher = example["controller"] if method == "teacher" else None
        with tempfile.TemporaryDirectory() as out:
            settings = {"teacher": teacher, "seed": seed, "out": out, "eval_episodes": 0}
            policy = surefoot.load(surefoot.train(task, example["STEPS"], **settings))
    return lambda obs: policy.predict(obs, deterministic=True)[0]


def judge(act, env, seed):
    """The mean return and the share of failures, on episodes that follow from the seed alone."""
    total = failures = 0
    for start in np.random.default_rng(seed).integers(2**31, size=EPISODES):
        if hasattr(act, "reset"):
            act.reset()
        obs, failed, truncated = env.reset(seed=int(start))[0], False, False
        while not (failed or truncated):
            obs, reward, failed, truncated, _ = env.step(act(obs))
            total, failures = total + float(reward), failures + bool(failed)
    return {"return": total / EPISODES, "failure_rate": failures / EPISODES}


def measure(name, method, seed):
    example = runpy.run_path(FOLDER / f"{name}.py")
    plant = example["task"].env
    env, began = Counted(plant()), time.process_time()
    act = learn(method, example, env, seed)
    cost = {"seconds": time.process_time() - began, "steps": env.steps, "failures": env.failures}
    return cost | judge(act, plant(), seed)


def spread(values, style):
    return f"{np.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def show(rows):
    print("| Task | Method | Seeds | Steps | Return | Failures | Failures in training | CPU s |")
    print("|---" * 8 + "|")
    for name, method in product(EXAMPLES, METHODS):
        if group := [row for row in rows if row["case"][:2] == [name, method]]:
            column = {key: [row[key] for row in group] for key in group[0]}
            cells = [
                f"{max(column['steps']):,}",
                spread(column["return"], ".4g"),
                f"{np.mean(column['failure_rate']):.0%}",
                spread(column["failures"], ".0f"),
                f"{np.median(column['seconds']):.0f}",
            ]
            print("|", " | ".join([name, METHODS[method], str(len(group)), *cells]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("examples", nargs="*", help=", ".join(EXAMPLES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--log", type=Path, default=Path("runs/examples.jsonl"))
    asked = parser.parse_args()
    asked.log.parent.mkdir(parents=True, exist_ok=True)
    asked.log.touch()
    rows = [json.loads(line) for line in asked.log.read_text().splitlines()]
    seeds = range(asked.first_seed, asked.first_seed + asked.seeds)
    for case in map(list, product(asked.examples, asked.methods, seeds)):
        if all(row["case"] != case for row in rows):
            rows.append({"case": case} | measure(*case))
            with asked.log.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    show(rows)


if __name__ == "__main__":
    main()
