"""Environments in other processes, and what SB3's own monitors see."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import sb3_probes as probes
from sb3_probes import small
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from surefoot.sb3 import ChooseStarts, Recorder

pytestmark = pytest.mark.filterwarnings("ignore:os.fork")
FORKED = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}


class Licensed(probes.Counter):
    made = 0

    def __init__(self):
        Licensed.made += 1

    def failure_rule(self, *step):
        return probes.broke(*step)


def test_no_second_simulator_is_made_and_its_rule_still_holds(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Licensed-v0", Licensed, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with closing(SubprocVecEnv([lambda: gym.make("Licensed-v0")], "fork")) as env:
        small("PPO", env).learn(64, callback=(recorder := Recorder(tmp_path)))
    assert Licensed.made == 0
    assert recorder.run.manifest.task.registered
    probes.assert_is_counter_log(recorder.run.log())


def test_ctrl_c_keeps_every_step_of_workers_that_it_ended(tmp_path):
    env = make_vec_env("CartPole-v1", 2, wrapper_class=ChooseStarts, **FORKED)

    def interrupt(variables, _):
        if variables["self"].num_timesteps == 50:
            for worker in env.processes:
                os.kill(worker.pid, signal.SIGINT)
                worker.join()
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt), Recorder(tmp_path) as recorder:
        small("PPO", env).learn(1000, callback=[recorder, ConvertCallback(interrupt)])
    run = recorder.run
    assert (run.rows, run.steps, run.manifest.status) == (50, 50, "trained")


@pytest.mark.parametrize("inner", [lambda env: env, lambda e: gym.wrappers.ClipReward(e, -1, 0)])
def test_a_monitor_inside_logs_the_episodes_that_are_cut(inner):
    def wrap(env):
        return ChooseStarts(inner(env), starts="uniform", episode_cut=5)

    env = make_vec_env("Pendulum-v1", wrapper_class=wrap)
    env.reset()
    infos = [env.step(np.zeros((1, 1), np.float32))[3][0] for _ in range(10)]
    assert [info.get("episode", {}).get("l") for info in infos] == [*[None] * 4, 5] * 2


def test_jax_reserves_no_gpu_memory():
    code = "import os, surefoot.sb3; print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])"
    clean = {name: value for name, value in os.environ.items() if "PREALLOCATE" not in name}
    assert subprocess.check_output([sys.executable, "-c", code], env=clean).strip() == b"false"
