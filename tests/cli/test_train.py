"""`surefoot train` as a user meets it."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from drift import assert_same_training

import surefoot
from surefoot import Run
from surefoot.cli.main import main
from surefoot.core.errors import BadFile

SIMULATORS = """
import ctypes, os, numpy as np
from drift import Drift

def nan(): return Drift({9: lambda result: ([np.nan, 0], *result[1:])})
def wide(): return Drift({9: lambda result: (np.zeros(5), *result[1:])})
def chatty():
    def talk(result):
        print("from Python"), os.write(1, b"from a descriptor"), ctypes.CDLL(None).puts(b"from C")
        return result
    return Drift({9: talk})
"""
QUICK = ["--steps", "300", "--checkpoints", "3", "--ensemble", "none", "--eval-episodes", "0"]


@pytest.fixture(autouse=True)
def in_a_users_folder(tmp_path, monkeypatch):
    (tmp_path / "plant.py").write_text(SIMULATORS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    cache = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(tmp_path.parent / "jax"))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", cache)


def start(*arguments):
    command = [sys.executable, "-m", "surefoot", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_rows(process, rows):
    """Return once the run in `run/` holds more than so many rows."""
    while process.poll() is None:
        try:
            if Run("run").rows > rows:
                return
        except BadFile:
            pass
        time.sleep(0.005)
    pytest.fail(process.stderr.read())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("InvertedPendulum-v2", "successor, InvertedPendulum-v5"),
        ("Taxi-v3", "successor, Taxi-v4"),
        ("CarRacing-v3", "images"),
        ("CartPole-v1 --algo sac", "dqn"),
        ("Pendulum-v1 --algo dqn", "sac"),
        ("CartPole-v1 --steps 20", "too small"),
        ("CartPole-v1 --steps -5", "`steps` cannot be -5"),
        ("CartPole-v1 --learning-rate nan", "`learning_rate` cannot be"),
        ("CartPole-v1 --starts widest", "Choose one of"),
        ("CartPole-v1 --failure fell", "'terminated'"),
        ("CartPole-v1 --resume", "needs the `out`"),
        ("CartPole-v1 --out plant.py", "is a file"),
        ("CartPole-v1 --out plant.py/run", "Check the path"),
        ("plant:missing", "could not be imported"),
        ("plant:np", "Expected a Gymnasium id"),
        ("plant:nan", "observation[0] = nan at step 9"),
        ("plant:wide", "shape (5,)"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_a_mistake_gets_one_message_and_no_result(arguments, message, capsys):
    assert main(["train", *arguments.split(), "--json"]) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert err.count("error: ") == 1
    assert message in err


def test_a_missing_extra_gives_the_command_that_installs_it():
    code = (
        "import sys; sys.modules['mujoco'] = None; from surefoot.envs.task import *\n"
        "try: make_registered('Hopper-v5')\n"
        "except SurefootError as error: print(error)"
    )
    assert "pip install '.[mujoco]'" in subprocess.check_output(
        [sys.executable, "-c", code], text=True
    )


def test_json_stands_alone_whatever_the_simulator_prints():
    process = start("train", "plant:chatty", *QUICK, "--json")
    out, err = process.communicate()
    run = Run("runs/plant-chatty-1")
    assert json.loads(out) == run.summary | {"verdict": vars(run.verdict)}
    assert all(text in err for text in ("from Python", "from a descriptor", "from C"))


def test_the_closing_table_shows_both_policies_and_the_steps(pole_copy, capsys):
    assert main(["train", "CartPole-v1", "--out", str(pole_copy.path), "--resume"]) == 0
    out = capsys.readouterr().out
    for text in "Delivered", "Last checkpoint", "training", "validation", str(pole_copy.steps):
        assert text in out


def test_help_imports_nothing_heavy_and_importing_changes_nothing_global():
    code = """
import os, sys
from surefoot.cli.main import main
main(["--help"])
assert not {"jax", "numpy", "gymnasium", "tyro"} & set(sys.modules)
import jax, numpy, surefoot
def state():
    words = numpy.random.get_state()[1].tolist()
    return words, dict(jax.config.values), dict(os.environ)
import gymnasium
before = state()
[getattr(surefoot, name) for name in ("train", "load", "evaluate")]
assert state() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_importing_leaves_pythons_random_state_alone():
    code = (
        "import random as r; s = r.getstate(); from surefoot import train; assert r.getstate() == s"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("env", "steps"), [("CartPole-v1", 3000), ("InvertedPendulum-v5", 1000)])
def test_kills_and_a_full_disk_end_in_the_same_weights(env, steps):
    settings = {"steps": steps, "checkpoints": 3, "ensemble": "none", "eval_episodes": 0}
    unbroken = surefoot.train(env, out="unbroken", **settings)
    command = "train", env, *QUICK, "--steps", str(steps), "--out", "run", "--resume"

    with start(*command) as process:
        wait_for_rows(process, 0)
        time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL

    with start(*command) as process:
        wait_for_rows(process, Run("run").rows)
        if env == "CartPole-v1" and hasattr(resource, "prlimit"):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (10_000, 10_000))
            expected = 1, "free space"
        else:
            process.terminate()
            expected = 128 + signal.SIGTERM, "Interrupted"
        _, err = process.communicate()
    assert process.returncode == expected[0]
    assert all(text in err for text in (expected[1], "--resume"))
    assert "Traceback" not in err

    surefoot.evaluate("run", episodes=1)
    assert_same_training(surefoot.train(env, out="run", resume=True), unbroken)


def test_the_folder_stays_off_the_path_unless_a_module_in_it_is_named(tmp_path):
    assert main(["train", "CartPole-v1", *QUICK]) == 0
    assert str(tmp_path) not in sys.path


def test_the_simulators_own_os_error_keeps_its_traceback(tmp_path):
    (tmp_path / "needy.py").write_text("def make(): open('no-such-table.csv')")
    with pytest.raises(FileNotFoundError):
        main(["train", "needy:make", *QUICK])
