"""Copies of a simulator in other processes."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from surefoot import SurefootError, Task
from surefoot.core.records import Choice, own_starts
from surefoot.envs.deviations import Deviations
from surefoot.envs.rollouts import rollout
from surefoot.envs.task import open_simulator


def lean(obs, allowed=None):
    return Choice((obs[:, 2:3] > 0).astype("f"), None)


def play(simulator, n_envs, episodes=7):
    simulator.n_envs = n_envs
    return rollout(simulator, lean, own_starts(episodes, 0, np.random.default_rng(0)))


@pytest.mark.parametrize("env", ["CartPole-v1", lambda: gym.make("CartPole-v1")])
def test_processes_give_the_episodes_of_one(env):
    with closing(open_simulator(Task(env), compiled=False)) as simulator:
        simulator.perturb = {"physics": [0.3], "push": [1], "delay": [0, 1]}
        simulator.deviations = Deviations(*np.ones((5, 4)))
        counted = []
        simulator.meter = counted.append
        alone, shared = play(simulator, 1), play(simulator, 2)
    np.testing.assert_allclose(shared, alone, rtol=1e-12)
    assert sum(counted) == 2 * alone.lengths.sum()
    assert not any(process.is_alive() for process in simulator.workers._processes)


def in_a_worker(trouble):
    parent = os.getpid()

    def rule(*_):
        return os.getpid() != parent and trouble()

    return closing(open_simulator(Task(lambda: gym.make("CartPole-v1"), rule)))


def test_a_worker_that_dies_gives_a_clear_error():
    with (
        in_a_worker(lambda: os._exit(7)) as simulator,
        pytest.raises(SurefootError, match="copy 1 died, with exit status 7"),
    ):
        play(simulator, 2)


def test_a_workers_exception_arrives_with_its_traceback():
    with in_a_worker(lambda: 1 / 0) as simulator, pytest.raises(ZeroDivisionError) as caught:
        play(simulator, 2)
    assert "in rule" in caught.value.__notes__[-1]


def test_a_workers_simulator_can_stop_a_program_of_its_own():
    def stop_a_solver():
        with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(10)"]) as solver:
            solver.terminate()
        raise ChildProcessError(solver.returncode)

    with in_a_worker(stop_a_solver) as simulator, pytest.raises(ChildProcessError) as caught:
        play(simulator, 2)
    assert caught.value.args == (-signal.SIGTERM,)


def test_a_simulator_that_can_exist_only_once_is_called_so():
    parent = os.getpid()

    def make():
        if os.getpid() != parent:
            raise PermissionError("no licence is free")
        return gym.make("CartPole-v1")

    with closing(open_simulator(Task(make))) as simulator:
        assert play(simulator, 1).lengths.all()
        with pytest.raises(SurefootError, match=r"no licence is free.* leave `n_envs` out"):
            play(simulator, 2)


KILLED_SCRIPT = """
import os, signal, time
import gymnasium as gym
import surefoot

print("begun", flush=True)
parent = os.getpid()

def rule(*_):
    if os.getpid() != parent:
        os.kill(parent, signal.SIGKILL)
        time.sleep(600)

surefoot.train(lambda: gym.make("CartPole-v1"), 600, failure=rule, n_envs=2)
"""


def test_no_busy_worker_outlives_a_script_which_needs_no_main_guard(tmp_path):
    (script := tmp_path / "script.py").write_text(KILLED_SCRIPT)
    # The pipe stays open for as long as any worker lives.
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, timeout=120)
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, b"begun\n")


def test_an_instance_that_cannot_be_copied_faithfully_is_refused():
    locked, heavy = gym.make("CartPole-v1"), gym.make("InvertedPendulum-v5")
    locked.unwrapped.lock = threading.Lock()
    heavy.unwrapped.model.body_mass[1] *= 2  # its pickle holds only the arguments
    for env in (locked, heavy):
        with (
            closing(open_simulator(Task(env))) as simulator,
            pytest.raises(SurefootError, match="pass a function that makes the environment"),
        ):
            play(simulator, 2)
