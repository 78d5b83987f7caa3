"""Time, peak memory and disk of `surefoot train` as the job grows.

python benchmarks/size.py [--scale 0.01] [--only NAME ...]

Each job comes in two sizes, so that its growth can be read off.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# name: (environment, steps, checkpoints, steps between updates)
JOBS = {
    "steps-1M": ("CartPole-v1", 1_000_000, 20, 4),
    "steps-10M": ("CartPole-v1", 10_000_000, 20, 4),
    "checkpoints-200": ("CartPole-v1", 1_000_000, 200, 4),
    "dimensions-348-short": ("Humanoid-v5", 20_000, 20, 16),
    "dimensions-348-long": ("Humanoid-v5", 200_000, 20, 16),
}


def measure(env, steps, checkpoints, train_freq):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "surefoot", "train", env, "--steps", str(steps)]
        command += ["--checkpoints", str(checkpoints), "--train-freq", str(train_freq)]
        command += ["--gradient-steps", "1", "--eval-episodes", "0", "--out", "run"]
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            sys.exit(f"{' '.join(command)} failed")
        disk = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    return {
        "steps": steps,
        "seconds": round(seconds, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10),
        "disk_mb": disk >> 20,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every budget")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    asked = parser.parse_args()
    for name in asked.only:
        env, steps, *rest = JOBS[name]
        print(json.dumps({"job": name} | measure(env, int(steps * asked.scale), *rest)), flush=True)


if __name__ == "__main__":
    main()
