"""The time of one decision of a 20-member 64x64 ensemble, against SB3's `predict` for one policy.

The contenders take turns within one process, so that their ratios hold on a busy machine too.

    python benchmarks/decision.py [--env CartPole-v1] [--run RUN]
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import torch
from stable_baselines3 import DDPG, DQN

import surefoot

VOTING = {"switch_margin": 0.1, "race": False, "eval_episodes": 0}  # so that all members take part


def contenders(run, folder):
    """Functions of one observation, by name."""
    policy, env = surefoot.load(run), gym.make(run.manifest.task.name)
    surefoot.export(run, onnx=folder / "policy.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    torch.set_num_threads(1)
    session = onnxruntime.InferenceSession(folder / "policy.onnx", options)
    learner = DQN if policy.spaces.discrete else DDPG
    sb3 = learner("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": [64, 64]})
    return {
        "sb3_predict": lambda obs: sb3.predict(obs, deterministic=True),
        "predict": policy.predict,
        "decide": policy.decide,
        "onnxruntime": lambda obs: session.run(None, {"obs": obs[None]}),
    }


def measure(functions, observations, rounds):
    """Microseconds for each decision, and the ratio to SB3, as medians over the rounds."""
    times = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            began = time.process_time()
            for obs in observations:
                function(obs)
            times[name].append((time.process_time() - began) / len(observations) * 1e6)
    return {
        name: {
            "microseconds": round(statistics.median(each), 1),
            "ratio": round(float(np.median(np.divide(each, times["sb3_predict"]))), 2),
        }
        for name, each in times.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env", default="CartPole-v1", help="Train a run on this.")
    parser.add_argument("--run", help="Time this stored run instead.")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if arguments.run:
            run = surefoot.Run(arguments.run)
        else:
            run = surefoot.train(arguments.env, out=folder / "run", **VOTING)
        policy, observations = surefoot.load(run), run.sample(200, np.random.default_rng(0)).obs
        facts = {
            "env": run.manifest.task.name,
            "members": len(policy.ensemble.pool),
            "states_risk": policy.guard is not None,
        }
        timings = measure(contenders(run, folder), observations, arguments.rounds)
    print(json.dumps(facts | timings, indent=2))


if __name__ == "__main__":
    main()
