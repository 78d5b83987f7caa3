"""Every other command from start to exit, on a run and on one ten times its size.

python benchmarks/commands.py
"""

import json
import subprocess
import sys
import tempfile
import time

COMMANDS = {
    "train": "train CartPole-v1 --steps {steps} --out run",
    "evaluate": "evaluate run --episodes 100",
    "evaluate with noise": "evaluate run --episodes 100 --noise gaussian:0.1,0.2,0.4",
    "ensemble": "ensemble run --out critic",
    "ensemble --method paper": "ensemble run --method paper --out paper",
    "report": "report run --out page.html",
    "export": "export run --onnx policy.onnx",
    "check": "check CartPole-v1",
    "--help": "--help",
}


def timings(steps):
    with tempfile.TemporaryDirectory() as folder:
        for name, command in COMMANDS.items():
            began, words = time.perf_counter(), command.format(steps=steps).split()
            subprocess.run(
                [sys.executable, "-m", "surefoot", *words],
                cwd=folder,
                check=True,
                capture_output=True,
            )
            yield name, time.perf_counter() - began


if __name__ == "__main__":
    small, large = dict(timings(10_000)), dict(timings(100_000))
    for name in COMMANDS:
        row = {"command": name, "seconds": round(small[name], 2)}
        print(json.dumps(row | {"ten_times_larger": round(large[name] / small[name], 1)}))
