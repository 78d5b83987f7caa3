"""Install the last commit into clean environments outside the checkout, and run the main job.

python benchmarks/install.py PYTHON [PYTHON ...]

Each interpreter installs it twice, with no extras: from a built wheel, and from a git URL.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

URL = f"git+{Path(__file__).resolve().parents[1].as_uri()}"
MAIN_JOB = "train CartPole-v1 --steps 10000 --episode-cap 10000 --out run --json"
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(folder, *command, status=0):
    done = subprocess.run(command, cwd=folder, env=CLEAN, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stderr}")
    return done


def check(python, requirement):
    with tempfile.TemporaryDirectory() as folder:
        run(folder, python, "-m", "venv", "venv")
        pip, surefoot = (Path(folder, "venv", "bin", name) for name in ("pip", "surefoot"))
        run(folder, pip, "install", "--no-compile", requirement)
        installed = run(folder, pip, "freeze").stdout
        summary = json.loads(run(folder, surefoot, *MAIN_JOB.split()).stdout)
        began = time.perf_counter()
        run(folder, surefoot, "--help")
        help_seconds = time.perf_counter() - began
        refusal = run(folder, surefoot, "train", "Hopper-v5", status=1).stderr
        version = run(folder, python, "--version").stdout.strip()
    return {
        "python": version,
        "from": "git" if requirement == URL else "wheel",
        "mean_return": summary["evaluation"]["delivered"]["mean_return"],
        "help_seconds": round(help_seconds, 2),
        "ok": "torch" not in installed and "pip install" in refusal and "[mujoco]" in refusal,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", help="interpreters, by name or absolute path")
    parser.add_argument("--only", choices=("wheel", "git"))
    asked, ok = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as wheels:
        run(wheels, sys.executable, "-m", "pip", "wheel", "--no-deps", URL)
        (wheel,) = Path(wheels).glob("*.whl")
        requirements = {"wheel": [wheel], "git": [URL], None: [wheel, URL]}[asked.only]
        for python in asked.pythons:
            for requirement in requirements:
                result = check(python, requirement)
                print(json.dumps(result), flush=True)
                ok &= result["ok"]
    sys.exit(not ok)


if __name__ == "__main__":
    main()
