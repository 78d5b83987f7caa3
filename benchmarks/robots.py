"""The default on tasks that have no preset: `surefoot.train(env, steps)` and nothing else.

    python benchmarks/robots.py hopper walker --seeds 8
    python benchmarks/robots.py walker --seeds 3 --set push_at=condition

Each run appends one JSON line to `--log`, and the table is made from all its lines. Episodes are
run here with Gymnasium alone. The motor needs `pip install gym-electric-motor`.
"""

import argparse
import json
import resource
import runpy
import tempfile
import time
from itertools import groupby
from pathlib import Path

import gymnasium as gym
import numpy as np

import surefoot
import surefoot.envs

EPISODES, FIRST_SEED = 50, 2000
MOTOR = runpy.run_path(Path(__file__).parents[1] / "examples" / "electric_motor.py")


def fell(reward, info):
    return True


def crashed(reward, info):
    return reward == -100


# The environment, the budget, and which terminations are failures.
TASKS = {
    "hopper": ("Hopper-v5", 100_000, fell),
    "walker": ("Walker2d-v5", 100_000, fell),
    "ant": ("Ant-v5", 100_000, fell),
    "humanoid": ("Humanoid-v5", 100_000, fell),
    "cheetah": ("HalfCheetah-v5", 100_000, fell),
    "bipedal": ("BipedalWalker-v3", 100_000, crashed),
    "lander": ("LunarLander-v3", 100_000, crashed),
    "lander-continuous": ("LunarLanderContinuous-v3", 100_000, crashed),
    "motor": (MOTOR["plant"], 10_000, fell),
    "reactor": ("surefoot/Reactor-v0", 10_000, fell),
    "crosswind": ("surefoot/Crosswind-v0", 10_000, fell),
    "minefield": ("surefoot/Minefield-v0", 10_000, lambda reward, info: info["hit_mine"]),
    "crane": ("surefoot/Crane-v0", 10_000, fell),
}


def vary_physics(model, rng):
    """Scale each body's mass, the friction and the motors by up to 1 ± 0.2."""
    masses = rng.uniform(0.8, 1.2, model.nbody)
    model.body_mass[:] *= masses
    model.body_inertia[:] *= masses[:, None]
    model.geom_friction[:] *= rng.uniform(0.8, 1.2)
    model.actuator_gear[:] *= rng.uniform(0.8, 1.2)


def judge(policy, task, seed, varied=False):
    """The mean return and the count of failures, over episodes that run side by side."""
    source, _, fails = TASKS[task]
    rng = np.random.default_rng([seed, varied])
    envs = [source() if callable(source) else gym.make(source) for _ in range(EPISODES)]
    for env in envs * varied:
        vary_physics(env.unwrapped.model, rng)
    obs = [env.reset(seed=int(rng.integers(2**31)))[0] for env in envs]
    total = failures = 0
    while envs:
        actions = policy.predict(np.array(obs))[0]
        steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        total += sum(float(step[1]) for step in steps)
        failures += sum(bool(step[2] and fails(step[1], step[4])) for step in steps)
        going = [index for index, step in enumerate(steps) if not (step[2] or step[3])]
        envs, obs = [envs[index] for index in going], [steps[index][0] for index in going]
    return total / EPISODES, failures


def measure(task, seed, settings, out):
    source, steps, _ = TASKS[task]
    env = surefoot.Task(source, failure="terminated") if callable(source) else source
    began = time.perf_counter()
    run = surefoot.train(env, steps, seed=seed, out=out, eval_episodes=0, **settings)
    row = {"seconds": time.perf_counter() - began, "steps": run.steps}
    row["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    policy, last = surefoot.load(run), surefoot.load(run, "last")
    row["delivered"] = row["last"] = judge(policy, task, seed)
    if policy.ensemble.checkpoints != last.ensemble.checkpoints:
        row["last"] = judge(last, task, seed)
    if task in ("hopper", "walker") and "push_at" not in settings:
        row["varied"] = judge(policy, task, seed, varied=True)
    return row


def cells(rows, key):
    if key not in rows[0]:
        return ["", ""]
    returns, failures = np.array([row[key] for row in rows]).T
    spread = f"{np.median(returns):,.4g} ({returns.min():,.4g} to {returns.max():,.4g})"
    return [spread, f"{failures.mean() / EPISODES:.1%}"]


def show(log):
    def case(row):
        return list(TASKS).index(row["task"]), row["set"]

    print("| Task | Settings | Seeds | Return | Failures | Last: return | Failures | Varied |")
    lines = sorted(map(json.loads, log.read_text().splitlines()), key=case)
    for _, group in groupby(lines, case):
        rows = list(group)
        names = rows[0]["task"], " ".join(rows[0]["set"]), str(len(rows))
        figures = *cells(rows, "delivered"), *cells(rows, "last"), cells(rows, "varied")[1]
        print("|", " | ".join([*names, *figures]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--set", nargs="*", default=[], help="Settings, as name=value.")
    parser.add_argument("--log", type=Path, default=Path("runs/robots.jsonl"))
    parser.add_argument("--keep", type=Path, help="A folder in which to keep the runs.")
    asked = parser.parse_args()
    settings = dict(pair.split("=") for pair in asked.set)
    asked.log.parent.mkdir(parents=True, exist_ok=True)
    for task in asked.tasks:
        for seed in range(asked.first_seed, asked.first_seed + asked.seeds):
            with tempfile.TemporaryDirectory() as folder:
                out = Path(asked.keep or folder, "-".join([task, *asked.set, str(seed)]))
                row = measure(task, seed, settings, out)
            with asked.log.open("a") as file:
                print(json.dumps({"task": task, "seed": seed, "set": asked.set} | row), file=file)
    show(asked.log)


if __name__ == "__main__":
    main()
