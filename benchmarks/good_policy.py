"""Wall time from the command to a good policy, beside SB3 and SBX. Use a quiet machine.

    taskset -c 0 python benchmarks/good_policy.py hopper walker

Each run is a process of its own, and appends its learning curve to `--log`. A point of the curve is
the mean of 5 deterministic episodes, played off the clock. Surefoot runs first, and a peer is cut
off at 10 times Surefoot's median. All that use JAX keep their compiled programs, so only a first
seed compiles. The peers need `pip install '.[benchmark]'`.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

TASKS = {"hopper": ("Hopper-v5", 2500), "walker": ("Walker2d-v5", 3000)}
BUDGET, EPISODES, PATIENCE, LOOKS, FIRST_SEED = 100_000, 5, 10, 50, 3000
DROQ = {"dropout_rate": 0.01, "layer_norm": True}
# The library, its class, and where RL Zoo or SBX's README departs from that class's defaults.
PEERS = {
    "sb3-sac": ("stable_baselines3", "SAC", {"learning_starts": 10_000}),
    "sbx-sac": ("sbx", "SAC", {"learning_starts": 10_000}),
    "sbx-tqc": ("sbx", "TQC", {"learning_starts": 10_000}),
    "sbx-droq": (
        "sbx",
        "SAC",
        {
            "learning_starts": 10_000,
            "gradient_steps": 20,
            "policy_delay": 20,
            "qf_learning_rate": 1e-3,
            "policy_kwargs": DROQ,
        },
    ),
    "sbx-crossq": ("sbx", "CrossQ", {"learning_starts": 5000}),
}


def mean_return(policy, name):
    env, total = gym.make(name), 0.0
    for seed in range(EPISODES):
        obs, ended = env.reset(seed=10**6 + seed)[0], False
        while not ended:
            obs, reward, *flags, _ = env.step(policy.predict(obs, deterministic=True)[0])
            total, ended = total + float(reward), any(flags)
    return total / EPISODES


def our_curve(task, seed, out):
    """The default job. A checkpoint counts from when its file was written."""
    import surefoot

    (name, goal), began = TASKS[task], time.time()
    command = f"-m surefoot train {name} --steps {BUDGET} --seed {seed} --eval-episodes 0 --out"
    subprocess.run([sys.executable, *command.split(), out], check=True, capture_output=True)
    for index, entry in enumerate(surefoot.Run(out).manifest.checkpoints):
        earned = mean_return(surefoot.load(out, index), name)
        yield (out / entry.file.path).stat().st_mtime - began, entry.step, earned
        if earned >= goal:
            return


def peer_curve(task, seed, who, cut, began):
    (name, goal), (library, algo, settings), curve = TASKS[task], PEERS[who], []
    if (who, task) == ("sbx-tqc", "hopper"):
        settings = settings | {"top_quantiles_to_drop_per_net": 5}  # Kuznetsov et al. (2020)
    model = getattr(importlib.import_module(library), algo)(
        "MlpPolicy", name, seed=seed, **settings
    )

    def goes_on(*_):
        nonlocal began
        if (seconds := time.time() - began) < cut * (len(curve) + 1) / LOOKS:
            return True
        curve.append((seconds, model.num_timesteps, mean_return(model, name)))
        began = time.time() - seconds
        return seconds < cut and curve[-1][2] < goal

    model.learn(10**7, callback=goes_on)
    return curve


def curves(log, task, who):
    rows = map(json.loads, log.read_text().splitlines())
    latest = {row["seed"]: row for row in rows if (row["task"], row["who"]) == (task, who)}
    return [np.array(latest[seed]["curve"]) for seed in sorted(latest)]


def arrival(curve, task):
    return min(curve[curve[:, 2] >= TASKS[task][1], 0], default=np.inf)


def our_seconds(log, task):
    return np.median([arrival(curve, task) for curve in curves(log, task, "surefoot")])


def show(log, task):
    ours = our_seconds(log, task)
    for who in ["surefoot", *PEERS]:
        if found := curves(log, task, who):
            times = [arrival(curve, task) for curve in found]
            ran = np.median(np.minimum(times, [curve[-1, 0] for curve in found]))
            cells = (
                ", ".join(f"{seconds:.0f}" for seconds in times),
                f"{'over ' * int(np.median(times) == np.inf)}{ran / ours:.1f}×",
                ", ".join(f"{curve[:, 2].max():,.0f}" for curve in found),
                f"{np.median([curve[-1, 1] for curve in found]):,.0f}",
            )
            print("|", " | ".join([TASKS[task][0], who, *cells]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--who", nargs="*", default=["surefoot", *PEERS])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--cut", type=float, help="Seconds, in place of 10 times Surefoot's.")
    parser.add_argument("--log", type=Path, default=Path("runs/good_policy.jsonl"))
    parser.add_argument("--keep", type=Path, help="A folder in which to keep Surefoot's runs.")
    parser.add_argument("--began", type=float, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.began:
        one = *asked.tasks, asked.first_seed, *asked.who
        print(json.dumps(peer_curve(*one, asked.cut, asked.began)))
        return
    asked.log.parent.mkdir(parents=True, exist_ok=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(asked.log.with_suffix(".compiled").resolve())
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    for task in asked.tasks:
        for who in asked.who:
            for seed in range(asked.first_seed, asked.first_seed + asked.seeds):
                row = {"task": task, "who": who, "seed": seed}
                row["curve"] = measure(task, who, seed, asked)
                with asked.log.open("a") as file:
                    print(json.dumps(row), file=file)
    print("| Task | Learner | Seconds | Over Surefoot's | Best returns | Median steps taken |")
    for task in asked.tasks:
        show(asked.log, task)


def measure(task, who, seed, asked):
    if who == "surefoot":
        with tempfile.TemporaryDirectory() as folder:
            return list(our_curve(task, seed, Path(asked.keep or folder, f"{task}-{seed}")))
    cut = asked.cut or PATIENCE * our_seconds(asked.log, task)
    if not np.isfinite(cut):
        sys.exit(f"Surefoot has not reached the goal on {task}. Give the peers a --cut.")
    flags = f"{task} --who {who} --first-seed {seed} --cut {cut} --began {time.time()}"
    printed = subprocess.check_output([sys.executable, __file__, *flags.split()])
    return json.loads(printed.splitlines()[-1])


if __name__ == "__main__":
    main()
