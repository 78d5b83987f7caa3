"""Every command from start to exit, and its function alone, on a job and on one ten times its size.

    python benchmarks/commands.py [NAME ...]

Each is timed once, after all have run on the small job, so that imports and compiled programs are
at hand. Where the large job compiles a program of its own, the command waits for that.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from speed import seconds
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import CheckpointCallback

import surefoot
from surefoot.cli.main import main

# `{n}` is "" for the small job and "0" for the large one.
COMMANDS = {
    "train": "train CartPole-v1 --steps 10000{n} --out run --overwrite",
    "ensemble": "ensemble run --out critic --overwrite",
    "ensemble --method paper": "ensemble run --method paper --out paper --overwrite",
    "evaluate": "evaluate run --episodes 100{n}",
    "evaluate --perturb": "evaluate run --episodes 100{n} --perturb delay:6 gaussian:0.1",
    "replay": "replay run --failure 0 --out fall.html",
    "stress": "stress run --steps 100000{n}",
    "report": "report run --out page.html",
    "export": "export run --onnx policy.onnx --copy copy --overwrite",
    "import-sb3": "import-sb3 zips --env CartPole-v1 --out imported --overwrite",
    "check": "check CartPole-v1 --steps 5000{n}",
    "sweep": "sweep --envs CartPole-v1 --methods plain --steps 2000 --seeds 2{n} --out {new}",
    "reproduce": "reproduce main-job --quick --seeds 1{n} --out {new}",
}
FUNCTIONS = {
    "load": lambda scale: partial(surefoot.load, "run"),
    "decide": lambda scale: partial(surefoot.load("run").decide, np.zeros((10_000 * scale, 4))),
    "risk_quality": lambda scale: partial(surefoot.risk_quality, "run", episodes=2000 * scale),
    "Run.log": lambda scale: surefoot.Run("run").log,
}


def apart(words):
    subprocess.run([sys.executable, "-m", "surefoot", *words], check=True, capture_output=True)


def here(words):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert main(words) == 0, words


def timings(names, scale, ways):
    """The seconds that each takes, in each of the ways to call it."""
    found = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if "import-sb3" in names:
            saver = CheckpointCallback(200 * scale, "zips", save_replay_buffer=True)
            DQN("MlpPolicy", "CartPole-v1", 1e-3, 2000 * scale).learn(2000 * scale, saver)
        for name in names:
            if name in FUNCTIONS:
                found[name] = [None, seconds(FUNCTIONS[name](scale))]
                continue
            lines = (
                COMMANDS[name].format(n=str(scale)[1:], new=name + way.__name__) for way in ways
            )
            found[name] = [seconds(w, line.split()) for w, line in zip(ways, lines, strict=True)]
    return found


if __name__ == "__main__":
    names = list(dict.fromkeys(["train", *(sys.argv[1:] or COMMANDS | FUNCTIONS)]))
    timings(names, 1, [here])
    small, large = (timings(names, scale, [apart, here]) for scale in (1, 10))
    print("| | Command | Ten times larger | Function | Ten times larger |")
    for name in names:
        pairs = zip(small[name], large[name], strict=True)
        cells = (f"{one:.2g} s | {ten / one:.1f}×" if one else " | " for one, ten in pairs)
        print("|", " | ".join([name, *cells]), "|")
