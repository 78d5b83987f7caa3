"""How much the recorder and the start wrapper slow SB3's training.

    python benchmarks/sb3_overhead.py --cases ppo dqn --repeats 5

Arms take turns, and each is timed against the plain training of its own round, so that a machine
whose speed drifts does not decide the ratio. A short untimed round takes imports and compilation.
"""

import statistics
import tempfile
import time
from typing import Literal

import stable_baselines3
import torch
import tyro
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from surefoot.sb3 import ChooseStarts, Recorder

# Algorithm, environment, parallel copies, steps. Networks are 64×64, and the rest SB3's defaults.
CASES = {
    "ppo": ("PPO", "CartPole-v1", 1, 8192),
    "ppo-8": ("PPO", "CartPole-v1", 8, 16_384),
    "dqn": ("DQN", "CartPole-v1", 1, 8000),
    "sac": ("SAC", "InvertedPendulum-v5", 1, 800),
}
ARMS = {"Recorder": None, "and ChooseStarts": "auto", "with starts=condition": "condition"}


def seconds(case, steps, recorded, starts, workers):
    """The wall time of one `learn`."""
    algo, name, copies, _ = CASES[case]
    wrapper = (
        {"wrapper_class": ChooseStarts, "wrapper_kwargs": {"starts": starts}} if starts else {}
    )
    env = make_vec_env(name, copies, 0, vec_env_cls=SubprocVecEnv if workers else None, **wrapper)
    env = VecNormalize(env) if copies > 1 else env
    make = getattr(stable_baselines3, algo)
    model = make("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [64, 64]})
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        model.learn(steps, callback=Recorder(folder) if recorded else None)
        taken = time.perf_counter() - began
    env.close()
    return taken, model.num_timesteps


def main(
    cases: tuple[Literal[tuple(CASES)], ...] = tuple(CASES),
    repeats: int = 3,
    scale: float = 1.0,
    workers: bool = False,
):
    """Print median ratios and ranges. `scale` multiplies the steps; `workers` uses processes."""
    torch.set_num_threads(1)
    print(f"| Training | SB3 alone, steps a second | {' | '.join(ARMS)} |")
    print("|---" * (2 + len(ARMS)) + "|")
    for case in cases:
        algo, name, copies, steps = CASES[case]
        seconds(case, 150, True, "condition", workers)
        rates, ratios = [], {arm: [] for arm in ARMS}
        for _ in range(repeats):
            plain, taken = seconds(case, int(scale * steps), False, None, workers)
            rates.append(taken / plain)
            for arm, starts in ARMS.items():
                ratios[arm].append(seconds(case, taken, True, starts, workers)[0] / plain)
        cells = [
            f"{statistics.median(r):.2f}× ({min(r):.2f} to {max(r):.2f})" for r in ratios.values()
        ]
        rate = statistics.median(rates)
        print(f"| {algo}, {copies} × {name} | {rate:,.0f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
