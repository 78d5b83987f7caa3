"""Training time under each start selector, over that under `uniform`, compilation excluded.

python benchmarks/starts_cost.py
"""

import json
import statistics
import tempfile
import time

import surefoot

BUDGETS = {"Pendulum-v1": 600, "MountainCarContinuous-v0": 4000, "Swimmer-v5": 6000}
SELECTORS = ("uniform", "auto", "condition", "grid-gp")
ROUNDS = 3


def seconds(env, starts, seed):
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        settings = {"starts": starts, "seed": seed, "ensemble": "none", "eval_episodes": 0}
        surefoot.train(env, BUDGETS[env], out=out, **settings)
        return time.perf_counter() - began


if __name__ == "__main__":
    for env in BUDGETS:
        _, *rounds = [{s: seconds(env, s, seed) for s in SELECTORS} for seed in range(ROUNDS + 1)]
        ratios = {s: statistics.median(r[s] / r["uniform"] for r in rounds) for s in SELECTORS[1:]}
        print(json.dumps({"env": env} | {s: round(r, 2) for s, r in ratios.items()}), flush=True)
