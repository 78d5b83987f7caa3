"""How much the recorder and the start wrapper slow SB3's training.

    python benchmarks/sb3_overhead.py --cases ppo dqn --seconds 60

The trainings of a case take turns, a few hundred times, so that a machine whose speed drifts does
not decide the ratio. A short round takes imports and compilation, and another sets the length.
"""

import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import stable_baselines3
import torch
import tyro
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from surefoot.sb3 import ChooseStarts, Recorder, recorder

# Algorithm, environment, parallel copies, steps of the short round. Networks are 64×64, and the
# rest SB3's defaults.
CASES = {
    "ppo": ("PPO", "CartPole-v1", 1, 2048),
    "ppo-8": ("PPO", "CartPole-v1", 8, 16_384),
    "dqn": ("DQN", "CartPole-v1", 1, 3000),
    "sac": ("SAC", "InvertedPendulum-v5", 1, 400),
}
ARMS = {"SB3 alone": (False, False), "Recorder": (True, False), "And ChooseStarts": (True, True)}
TURNS = 300


class Turns(BaseCallback):
    """Holds up its training while the others run, and counts the seconds of its own turns."""

    def __init__(self, steps):
        super().__init__()
        self.due, self.every, self.seconds = threading.Semaphore(0), max(steps // TURNS, 1), 0.0

    def __enter__(self):
        assert self.due.acquire(timeout=120), "another training has stopped"
        self.began = time.perf_counter()

    def __exit__(self, *_):
        self.seconds += time.perf_counter() - self.began
        self.following.due.release()

    def _on_step(self):
        if self.n_calls % self.every == 0:
            self.__exit__()
            self.__enter__()
        return True


def train(case, steps, turns, recorded, chooses):
    algo, name, copies, _ = CASES[case]
    env = make_vec_env(name, copies, 0, wrapper_class=ChooseStarts if chooses else None)
    env = VecNormalize(env) if copies > 1 else env
    model = getattr(stable_baselines3, algo)("MlpPolicy", env, policy_kwargs={"net_arch": [64, 64]})

    def learn():
        with tempfile.TemporaryDirectory() as folder, turns:
            model.learn(steps, [turns, *([Recorder(folder)] if recorded else [])])
        return turns.seconds

    return learn


def side_by_side(case, steps):
    """The wall time of each arm's `learn`."""
    turns = [Turns(steps // CASES[case][2]) for _ in ARMS]
    for one, following in zip(turns, [*turns[1:], turns[0]], strict=True):
        one.following = following
    jobs = [train(case, steps, t, *arm) for t, arm in zip(turns, ARMS.values(), strict=True)]
    turns[0].due.release()
    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(lambda job: job(), jobs))


def main(cases: tuple[Literal[tuple(CASES)], ...] = tuple(CASES), seconds: float = 60.0):
    """Print the ratios, for trainings that take SB3 alone about so many `seconds`."""
    torch.set_num_threads(1)
    recorder.COMMIT_SECONDS *= len(ARMS)  # its clock runs on through the others' turns
    print(f"| Training | Steps | {' | '.join(ARMS)} |")
    for case in cases:
        algo, name, copies, short = CASES[case]
        side_by_side(case, short)
        steps = short * max(round(seconds / side_by_side(case, short)[0]), 1)
        plain, *others = side_by_side(case, steps)
        ratios = " | ".join(f"{taken / plain:.2f}×" for taken in others)
        print(f"| {algo}, {copies} × {name} | {steps:,} | {plain:.0f} s | {ratios} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
