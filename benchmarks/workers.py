"""Two pinned workers against one, on 16 runs, from the command's start to its exit.

Run it on a quiet Linux machine with two cores or more: python benchmarks/workers.py
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial


def timed_sweep(workers, steps, folder):
    """Each sweep starts with no compiled programs, and may use as many cores as it has workers."""
    cores = sorted(os.sched_getaffinity(0))[:workers]
    flags = f"--envs CartPole-v1 --methods default --seeds 16 --steps {steps} --workers {workers}"
    command = [sys.executable, "-m", "surefoot", "sweep", *flags.split(), "--json"]
    began = time.perf_counter()
    done = subprocess.run(
        [*command, "--out", f"{folder}/sweep"],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"},
        preexec_fn=partial(os.sched_setaffinity, 0, cores),
        stdout=subprocess.PIPE,
        check=True,
    )
    seconds = time.perf_counter() - began
    return seconds, [trial["return"] for trial in json.loads(done.stdout)["trials"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000, help="each run's budget")
    steps = parser.parse_args().steps
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("This needs two cores.")
    seconds, returns = {}, {}
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            seconds[workers], returns[workers] = timed_sweep(workers, steps, folder)
    result = {
        "runs": len(returns[2]),
        "steps": steps,
        "one_worker_seconds": round(seconds[1], 1),
        "two_workers_seconds": round(seconds[2], 1),
        "speed_up": round(seconds[1] / seconds[2], 2),
        "same_returns": returns[1] == returns[2],
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
