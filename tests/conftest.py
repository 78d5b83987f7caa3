"""Small runs that many tests read. Tests that write to one take the copy."""

import shutil
import signal

import pytest

import surefoot

TINY = {
    "steps": 600,
    "checkpoints": 5,
    "critic_updates": 200,
    "eval_episodes": 3,
    "gradient_steps": 1,
    "switch_margin": 0.1,  # so that the members vote, and there is a race
}


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_as_on_a_terminal():
    """A shell starts background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session")
def pole_run(tmp_path_factory):
    """DQN on CartPole's JAX environment, with a failure rule."""
    return surefoot.train("CartPole-v1", out=tmp_path_factory.mktemp("pole"), **TINY)


@pytest.fixture(scope="session")
def pendulum_run(tmp_path_factory):
    """SAC on Pendulum's JAX environment, with no failure rule."""
    out = tmp_path_factory.mktemp("pendulum")
    return surefoot.train("Pendulum-v1", out=out, **TINY)


@pytest.fixture
def pole_copy(pole_run, tmp_path):
    return surefoot.Run(shutil.copytree(pole_run.path, tmp_path / "pole"))


@pytest.fixture
def tiny():
    """Settings that share compiled programs with the runs above."""
    return dict(TINY)
