"""CPU time and memory of reading a CSV file of Hopper's size: `python logged_data.py [ROWS]`."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from surefoot.envs.task import Task, open_simulator
from surefoot.training.logged import read_logged

EPISODE = 1000


def write(path, rows):
    names = [*(f"obs_{i}" for i in range(11)), *(f"action_{i}" for i in range(3)), "reward"]
    numbers = np.random.default_rng(0).uniform(-1, 1, (EPISODE, len(names))).astype(np.float32)
    lines = [
        f"{step},{','.join(map(str, row))},{step == EPISODE - 1}\n"
        for step, row in enumerate(numbers)
    ]
    with path.open("w") as file:
        file.write(f"episode,step,{','.join(names)},terminated\n")
        for episode in range(rows // EPISODE):
            file.writelines(f"{episode},{line}" for line in lines)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # on Linux


if __name__ == "__main__":
    simulator = open_simulator(Task("Hopper-v5"))
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "log.csv"), int(sys.argv[1]) if sys.argv[1:] else 10**6)
        before, start = peak_megabytes(), time.process_time()
        rows = read_logged(path, simulator)
        print(
            f"{len(rows.obs):,} rows, {path.stat().st_size / 2**20:.0f} MB: "
            f"{time.process_time() - start:.1f} CPU-seconds, {peak_megabytes() - before:.0f} MB "
            f"at the peak for a result of {sum(column.nbytes for column in rows) / 2**20:.0f} MB"
        )
