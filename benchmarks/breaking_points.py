"""Breaking points of the default, of plain training, and of the default trained with `perturb`.

    python benchmarks/breaking_points.py cartpole hopper walker --seeds 5
    python benchmarks/breaking_points.py motor hopper --seeds 5 --cure delay:1

The three policies of a seed share one call of `stress`, and so its units. `--cure` instead runs
50 episodes under one perturbation, with and without training under it. Runs and results are kept
in `--keep`, and only what is missing there is done.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
from robots import TASKS as ROBOTS

import surefoot
from surefoot.experiments.definition import NAMED_METHODS

TASKS = {
    "cartpole": ("CartPole-v1", 10_000),
    "motor": (surefoot.Task(ROBOTS["motor"][0], failure="terminated"), 10_000),
    "hopper": ("Hopper-v5", 100_000),
    "walker": ("Walker2d-v5", 100_000),
}
PERTURB = "physics:0.2"


def trained(folder, task, method, seed):
    out = folder / f"{task}-{method.replace(':', '')}-{seed}"
    if not out.exists():
        settings = {"perturb": method} if ":" in method else NAMED_METHODS[method]
        surefoot.train(*TASKS[task], seed=seed, out=out, eval_episodes=0, **settings)
    return out


def kept(file, measure):
    if not file.exists():
        file.write_text(json.dumps(measure()))
    return json.loads(file.read_text())


def stressed(folder, task, seed, steps):
    others = {method: trained(folder, task, method, seed) for method in ("plain", PERTURB)}
    run = trained(folder, task, "default", seed)
    options = {
        "env": TASKS[task][0],
        "noise_units": "spread",
        "compiled": False,
        "steps": steps,
        "seed": seed,
    }
    result = surefoot.stress(run, against=others, **options)
    each = {"default": result, **result["others"]}
    return {
        name: {key: own[key] for key in ("nominal", "breaking_points")}
        for name, own in each.items()
    }


def cured(folder, task, seed, perturb):
    with_it, without = (trained(folder, task, method, seed) for method in (perturb, "default"))
    options = {"env": TASKS[task][0], "episodes": 50, "compiled": False, "seed": seed}
    results = {
        f"trained {how}, tested {name}": surefoot.evaluate(run, perturb=under, **options)
        for how, run in (("without", without), ("with", with_it))
        for name, under in (("with", perturb), ("without", None))
    }
    return {name: [r["mean_return"], r["failure_rate"]] for name, r in results.items()}


def spread(values):
    return f"{np.median(values):,.3g} ({min(values):,.3g} to {max(values):,.3g})"


def level(point):
    """One that never broke counts as the highest level tried."""
    return point["tried"][1] if point["level"] is None else point["level"]


def show_points(task, rows):
    print(f"| {task} | " + " | ".join(rows[0]) + " | default / plain |")
    nominal = [[row[name]["nominal"] for row in rows] for name in rows[0]]
    for key in ("mean_return", "failure_rate"):
        print(f"| {key} |", " | ".join(spread([own[key] for own in each]) for each in nominal), "|")
    for kind in sorted(rows[0]["default"]["breaking_points"]):
        levels = [[level(row[name]["breaking_points"][kind]) for row in rows] for name in rows[0]]
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.median(levels[0]) / np.median(levels[1])
        print(f"| {kind} |", " | ".join(map(spread, levels)), f"| {ratio:.1f} |")


def show_cure(task, rows):
    for name in rows[0]:
        returns, failures = np.array([row[name] for row in rows]).T
        print(f"| {task}, {name} | {spread(returns)} | {failures.mean():.1%} | {failures} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--cure", help="KIND:LEVEL")
    parser.add_argument("--steps", type=int, help="For each call of stress.")
    parser.add_argument("--keep", type=Path, default=Path("runs/breaking-points"))
    asked = parser.parse_args()
    folder, name = asked.keep, (asked.cure or "stress").replace(":", "")
    folder.mkdir(parents=True, exist_ok=True)
    measure, show = (cured, show_cure) if asked.cure else (stressed, show_points)
    for task in asked.tasks:
        rows = [
            kept(
                folder / f"{task}-{seed}-{name}.json",
                partial(measure, folder, task, seed, asked.cure or asked.steps),
            )
            for seed in range(asked.first_seed, asked.first_seed + asked.seeds)
        ]
        show(task, rows)


if __name__ == "__main__":
    main()
