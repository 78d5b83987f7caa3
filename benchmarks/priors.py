"""What a teacher and logged data save, against the default without them.

    python benchmarks/priors.py teacher motor reactor crane crosswind --seeds 5
    python benchmarks/priors.py data --seeds 5 --mediocre RUN 7

`teacher` gets a third of the default's steps. `data` gets half of Hopper's, and a CSV file of
50,000 noisy steps by one checkpoint of a Hopper run. Episodes are run with Gymnasium alone.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import controllers
import gymnasium as gym
import numpy as np
from robots import EPISODES, FIRST_SEED, MOTOR, TASKS, judge

import surefoot

TEACHERS = {
    "motor": MOTOR["controller"],
    "reactor": controllers.Reactor(),
    "crane": controllers.crane,
    "crosswind": controllers.crosswind,
}
ROWS = 50_000


def train(task, steps, seed, **settings):
    """The return and failures of the delivered policy, and the failures on the way there."""
    source = TASKS[task][0]
    env = surefoot.Task(source, failure="terminated") if callable(source) else source
    with tempfile.TemporaryDirectory() as out:
        run = surefoot.train(env, steps, seed=seed, out=out, eval_episodes=0, **settings)
        log = run.logged(and_own=True) if "teacher" in settings else run
        failed = sum(rows.failed.sum() for rows in log.pieces())
        return *judge(surefoot.load(run), task, seed), failed


class Teacher:
    """A controller that may have a memory, so its episodes run one at a time."""

    def __init__(self, task):
        source = TASKS[task][0]
        self.env, self.act = source() if callable(source) else gym.make(source), TEACHERS[task]

    def episode(self, seed):
        getattr(self.act, "reset", int)()
        obs, total, over = self.env.reset(seed=seed)[0], 0.0, False
        while not over:
            obs, reward, failed, truncated, _ = self.env.step(self.act(obs))
            total, over = total + reward, failed or truncated
        return total, failed


def teachers_own(task, seed):
    """The teacher on the very episodes that `judge` runs."""
    rng, teacher = np.random.default_rng([seed, False]), Teacher(task)
    returns, failed = zip(
        *(teacher.episode(int(rng.integers(2**31))) for _ in range(EPISODES)), strict=True
    )
    return np.mean(returns), sum(failed), 0


def write_log(run, checkpoint, file):
    env, policy, rng = (
        gym.make("Hopper-v5"),
        surefoot.load(run, checkpoint),
        np.random.default_rng(0),
    )
    names = [
        f"{kind}_{i}"
        for kind, n in (("obs", 11), ("action", 3), ("next_obs", 11))
        for i in range(n)
    ]
    obs, total, episodes = env.reset(seed=0)[0], 0.0, 1
    with file.open("w", newline="") as text:
        table = csv.writer(text)
        table.writerow([*names, "reward", "terminated", "truncated"])
        for _ in range(ROWS):
            action = np.clip(policy.predict(obs)[0] + 0.1 * rng.standard_normal(3), -1, 1)
            after, reward, *ends, _ = env.step(action)
            table.writerow([*obs, *action, *after, reward, *ends])
            obs, total = env.reset()[0] if any(ends) else after, total + reward
            episodes += any(ends)
    print(f"The log's mean return is {total / episodes:,.0f}.")


def show(name, rows):
    returns, failures, on_the_way = np.array(rows).T
    spread = f"{np.median(returns):,.4g} ({returns.min():,.4g} to {returns.max():,.4g})"
    falls = f"{on_the_way.mean():.1f} ({on_the_way.min():.0f} to {on_the_way.max():.0f})"
    print(f"| {name} | {spread} | {failures.mean() / EPISODES:.1%} | {falls} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prior", choices=["teacher", "data"])
    parser.add_argument("tasks", nargs="*", help=", ".join(TEACHERS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--mediocre", nargs=2, metavar=("RUN", "CHECKPOINT"))
    parser.add_argument("--only", choices=["with", "without"], help="Leave out the other rows.")
    asked = parser.parse_args()
    seeds = range(asked.first_seed, asked.first_seed + asked.seeds)
    print("| | Return | Failures | Failures in training |")
    for task in asked.tasks if asked.prior == "teacher" else ["hopper"]:
        steps = TASKS[task][1]
        with tempfile.TemporaryDirectory() as folder:
            if asked.prior == "teacher":
                show(f"{task}, the teacher", [teachers_own(task, seed) for seed in seeds])
                share, prior = 3, {"teacher": TEACHERS[task]}
            else:
                share, prior = 2, {"data": Path(folder, "log.csv")}
                write_log(*asked.mediocre, prior["data"])
            if asked.only != "without":
                rows = [train(task, steps // share, seed, **prior) for seed in seeds]
                show(f"{task}, {steps // share:,} steps with {asked.prior}", rows)
            if asked.only != "with":
                budget = steps if asked.prior == "teacher" else steps // share
                show(f"{task}, {budget:,} steps", [train(task, budget, seed) for seed in seeds])


if __name__ == "__main__":
    main()
