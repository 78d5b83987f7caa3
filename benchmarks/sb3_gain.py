"""SB3 with and without Surefoot's three lines, at equal total steps.

    python benchmarks/sb3_gain.py --cases ppo-cartpole --seeds 0 1 --budgets 5000 10000

Each arm and seed trains once, pausing at every budget to be judged in the real Gymnasium
environment, and stops once solved. SB3's schedules run over the budget at hand. With Surefoot, a
budget also pays for the race and the calibration. Each finished training appends one JSON line,
and is not repeated.
"""

import json
import math
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import gymnasium as gym
import stable_baselines3
import torch
import tyro

import surefoot
from surefoot.sb3 import ChooseStarts, Recorder

RACE_SHARE, CALIBRATION_SHARE = 0.1, 0.05  # as in `surefoot train`


@dataclass(frozen=True)
class Case:
    algo: str
    env: str
    cap: int
    goal: float
    budgets: tuple[int, ...]
    settings: dict


# PPO has SB3's defaults. DQN's defaults barely learn within these budgets, so both arms use ours.
DQN = {
    "learning_rate": 1e-3,
    "learning_starts": 500,
    "train_freq": 1,
    "target_update_interval": 200,
    "exploration_fraction": 0.5,
}
SAC = {"learning_rate": 1e-3, "batch_size": 128}
CASES = {
    "ppo-cartpole": Case("PPO", "CartPole-v1", 10_000, 9500, (5120, 10_240, 20_480, 40_960), {}),
    "dqn-cartpole": Case("DQN", "CartPole-v1", 10_000, 9500, (2500, 5000, 10_000, 20_000), DQN),
    "sac-pendulum": Case("SAC", "InvertedPendulum-v5", 10_000, 9500, (2000, 4000, 8000), SAC),
    "sac-car": Case("SAC", "MountainCarContinuous-v0", 999, 90, (2500, 5000, 10_000), SAC),
}


def trial(case, arm, seed, budgets, episodes, starts, folder):
    """One training's result at each budget, up to the first that solves the task."""
    env, recorder = gym.make(case.env, max_episode_steps=case.cap), None
    if arm == "surefoot":
        env, recorder = ChooseStarts(env, starts=starts), Recorder(folder / "run", checkpoints=10)
    make = getattr(stable_baselines3, case.algo)
    model = make("MlpPolicy", env, seed=seed, policy_kwargs={"net_arch": [64, 64]}, **case.settings)
    rollout = model.n_steps if case.algo == "PPO" else model.train_freq.frequency
    can_fail = "MountainCar" not in case.env
    for budget in sorted(budgets):
        race, calibration = int(RACE_SHARE * budget), int(CALIBRATION_SHARE * budget) * can_fail
        training = budget - (race + calibration if recorder else 0)
        training -= training % rollout  # SB3 would finish the rollout, past the budget
        if training <= model.num_timesteps:
            continue
        model.learn(training - model.num_timesteps, recorder, reset_num_timesteps=False)
        out = folder / str(budget)
        if recorder:
            shares = {"validation_steps": race, "calibration_steps": calibration}
            run = surefoot.build_ensemble(recorder.run, out=out, compiled=False, **shares)
        else:
            model.save(saved := folder / "model.zip")
            as_is = {"steps": 0, "normalized": False, "episode_cap": case.cap}
            run = surefoot.import_sb3(saved, case.env, out, **as_is)
        assert run.steps <= budget, run.ledger
        score = surefoot.evaluate(run, episodes=episodes, compiled=False, seed=seed)["mean_return"]
        yield {
            "budget": budget,
            "ledger": run.ledger,
            "delivered": run.summary.get("delivered", "last"),
            "mean_return": score,
            "solved": score >= case.goal,
        }
        if score >= case.goal:
            return


def table(records):
    """For each case and arm, the budget at which each seed solved the task, and the median."""
    lines = [
        "| Learner and task | Arm | Seeds solved | Median steps | Steps by seed |",
        "|---|---|---|---|---|",
    ]
    groups = {}
    for record in sorted(
        records, key=lambda record: (record["case"], record["arm"], record["seed"])
    ):
        groups.setdefault((record["case"], record["arm"], record["starts"]), []).append(record)
    for (name, arm, starts), group in groups.items():
        case, most = CASES[name], min(max(record["budgets"]) for record in group)
        steps = [
            next((point["budget"] for point in record["points"] if point["solved"]), math.inf)
            for record in group
        ]
        median, *each = (
            f"{count:,.0f}" if count < math.inf else f"over {most:,}"
            for count in (statistics.median(steps), *steps)
        )
        label = "SB3 alone" if arm == "plain" else f"With Surefoot, starts={starts}"
        solved = f"{sum(count < math.inf for count in steps)} of {len(steps)}"
        lines.append(
            f"| {case.algo}, {case.env} | {label} | {solved} | {median} | {'; '.join(each)} |"
        )
    return "\n".join(lines)


def main(
    cases: tuple[Literal[tuple(CASES)], ...] = tuple(CASES),
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4),
    budgets: tuple[int, ...] = (),
    arms: tuple[Literal["plain", "surefoot"], ...] = ("plain", "surefoot"),
    starts: str = "auto",
    episodes: int = 10,
    out: Path = Path("sb3_gain.jsonl"),
):
    """Run what `out` does not yet hold, then print its table. Each case has its own budgets."""
    torch.set_num_threads(1)
    out.touch()
    records = [json.loads(line) for line in out.read_text().splitlines()]
    for seed, name, arm in ((s, n, a) for s in seeds for n in cases for a in arms):
        ladder, selector = list(budgets or CASES[name].budgets), "env" if arm == "plain" else starts
        asked = {"case": name, "arm": arm, "seed": seed, "starts": selector, "budgets": ladder}
        if any(asked.items() <= record.items() for record in records):
            continue
        began = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            points = list(trial(CASES[name], arm, seed, ladder, episodes, selector, Path(folder)))
        seconds = round(time.process_time() - began, 1)
        records.append(asked | {"episodes": episodes, "cpu_seconds": seconds, "points": points})
        with out.open("a") as file:
            print(json.dumps(records[-1]), file=file)
    latest = {(r["case"], r["arm"], r["starts"], r["seed"]): r for r in records}
    print(table(latest.values()))


if __name__ == "__main__":
    tyro.cli(main)
