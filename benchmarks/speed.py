"""Surefoot beside SB3, SBX and Rejax, on equal work in one run. Use a quiet machine.

    make benchmark

Every contender gets a process of its own. Rates exclude compilation: a warm-up call comes first.
Surefoot's include everything else that `train` does, such as writing the run to disk.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from typing import NamedTuple


class Work(NamedTuple):
    algo: str
    env: str
    width: int
    batch: int
    train_freq: int
    steps: int  # for the slowest peer; faster contenders get a multiple
    peers: tuple[str, ...]


ALL, HOST = ("sb3", "sbx", "rejax"), ("sb3", "sbx")
TRAINING = {
    "dqn-64": Work("dqn", "CartPole-v1", 64, 32, 4, 4000, ALL),
    "sac-64": Work("sac", "Pendulum-v1", 64, 128, 1, 500, ALL),
    "sac-256": Work("sac", "Pendulum-v1", 256, 256, 1, 200, ALL),
    "ddpg-mujoco": Work("ddpg", "InvertedPendulum-v5", 64, 128, 1, 700, HOST),
    "sac-mujoco": Work("sac", "Hopper-v5", 64, 128, 1, 500, HOST),
}
EVALUATION = {"evaluate-jax": "Pendulum-v1", "evaluate-mujoco": "Swimmer-v5"}
WARM_UP, EPISODES, CAP = 100, 100, 200  # those two tasks never end early, so the work is equal
MAIN_JOB = "-m surefoot train CartPole-v1 --steps 10000 --episode-cap 10000"


def seconds(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def our_run(algo, env, steps, **settings):
    import surefoot

    plain = {"starts": "env", "ensemble": "none", "eval_episodes": 0, "presets": False}
    return surefoot.train(env, steps, algo=algo, **plain, **settings)


def our_rate(work):
    steps = work.steps * {"dqn": 60}.get(work.algo, 16 if work.width == 64 else 5)
    settings = {
        "net_arch": [work.width] * 2,
        "batch_size": work.batch,
        "train_freq": work.train_freq,
        "learning_starts": 10,
        "n_steps": 1,
        "layer_norm": False,
        # The peers' work: a critic of the mean alone, and an actor update at every step.
        "atoms": 1,
        "caution": 0,
        "sensor_noise": 0,
        "average_steps": 0,
        "final_learning_share": 1,
    } | ({"policy_delay": 1} if work.algo == "sac" else {})
    our_run(work.algo, work.env, steps, **settings)
    return steps / seconds(lambda: our_run(work.algo, work.env, steps, seed=1, **settings))


def sb3_model(library, work):
    module = importlib.import_module({"sb3": "stable_baselines3"}.get(library, library))
    return getattr(module, work.algo.upper())(
        "MlpPolicy",
        work.env,
        batch_size=work.batch,
        train_freq=work.train_freq,
        learning_starts=WARM_UP,
        policy_kwargs={"net_arch": [work.width] * 2},
    )


def sb3_rate(library, work):
    model = sb3_model(library, work).learn(2 * WARM_UP)
    return work.steps / seconds(lambda: model.learn(work.steps, reset_num_timesteps=False))


def rejax_rate(work):
    import jax
    import rejax

    steps = 4 * work.steps
    # Rejax updates once per vector step, and its DQN is 64 x 64 already.
    widths = {} if work.algo == "dqn" else {"hidden_layer_sizes": (work.width,) * 2}
    learner = getattr(rejax, work.algo.upper()).create(
        env=work.env,
        total_timesteps=steps,
        eval_freq=steps,
        num_envs=work.train_freq,
        num_epochs=1,
        batch_size=work.batch,
        fill_buffer=10,
        buffer_size=steps,
        skip_initial_evaluation=True,
        agent_kwargs={"activation": "relu"},
        **widths,
    )
    key = jax.random.PRNGKey(0)
    program = jax.jit(learner.replace(eval_callback=lambda *_: 0.0).train).lower(key).compile()
    return steps / seconds(lambda: jax.block_until_ready(program(key)))


def evaluation_rate(who, env):
    if who == "surefoot":
        import surefoot

        run = our_run("sac", env, 100, episode_cap=CAP, gradient_steps=1)
        surefoot.evaluate(run, episodes=2)
        return EPISODES * CAP / seconds(lambda: surefoot.evaluate(run, episodes=EPISODES))
    import gymnasium as gym
    from stable_baselines3.common.evaluation import evaluate_policy

    model = sb3_model("sb3", Work("sac", env, 64, 128, 1, 0, ()))
    simulator = gym.make(env, max_episode_steps=CAP)
    evaluate_policy(model, simulator, 2)
    return EPISODES * CAP / seconds(lambda: evaluate_policy(model, simulator, EPISODES))


def measure(name, who):
    """One figure, in this process."""
    warnings.simplefilter("ignore")
    if name == "ppo":
        from stable_baselines3 import PPO

        return seconds(lambda: PPO("MlpPolicy", "CartPole-v1", device="cpu").learn(51_200))
    if name in EVALUATION:
        return evaluation_rate(who, EVALUATION[name])
    if who == "surefoot":
        return our_rate(TRAINING[name])
    return rejax_rate(TRAINING[name]) if who == "rejax" else sb3_rate(who, TRAINING[name])


def apart(python, name, who):
    command = [python, os.path.abspath(__file__), "--one", name, who]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True)
    return float(done.stdout.split()[-1])


def main_job(peers_python):
    """Start to exit, first with no compiled programs on disk and then with them."""
    ppo = apart(peers_python, "ppo", "sb3")
    result = {"ppo_seconds": round(ppo, 1)}
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"}
        jobs = {"first": "--eval-episodes 0", "second": "--eval-episodes 0 --seed 1", "default": ""}
        for name, flags in jobs.items():
            command, began = [sys.executable, *f"{MAIN_JOB} {flags}".split()], time.perf_counter()
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            _, status, usage = os.wait4(
                subprocess.Popen(command, cwd=folder, env=env, **quiet).pid, 0
            )
            taken = time.perf_counter() - began
            if status:
                sys.exit(f"The main job failed: {' '.join(command)}")
            result[name] = {
                "seconds": round(taken, 1),
                "of_ppo": round(taken / ppo, 3),
                "peak_mb": usage.ru_maxrss // 1024,
            }
    return result


def main():
    names = [*TRAINING, *EVALUATION, "main-job"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--peers-python", default=sys.executable, help="where the peers are")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.one:
        print(measure(*asked.one))
        return
    for name in asked.only:
        if name == "main-job":
            print(json.dumps({"work": name} | main_job(asked.peers_python)), flush=True)
            continue
        ours = apart(sys.executable, name, "surefoot")
        peers = TRAINING[name].peers if name in TRAINING else ("sb3",)
        rates = {peer: apart(asked.peers_python, name, peer) for peer in peers}
        row = {
            "work": name,
            "steps_per_second": {k: round(v) for k, v in ({"surefoot": ours} | rates).items()},
            "times_faster": {peer: round(ours / rate, 1) for peer, rate in rates.items()},
        }
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
