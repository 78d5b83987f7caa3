"""Kill `surefoot train` at random times, resume it, and compare the result with an unbroken run.

python benchmarks/kills.py [--kills 30] [--port-steps N] [--mujoco-steps N]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def start(env, steps, out):
    command = [sys.executable, "-m", "surefoot", "train", env, "--steps", str(steps)]
    command += ["--out", str(out), "--resume", "--eval-episodes", "0", "--json"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def complete(process):
    _, errors = process.communicate()
    if process.returncode:
        sys.exit(errors)


def manifest(out):
    path = out / "manifest.json"
    return json.loads(path.read_text()) if path.exists() else {}


def digests(out):
    """Those of every checkpoint, of the whole log and of the ensemble."""
    stored = manifest(out)
    files = [entry["file"] for entry in stored["checkpoints"] + stored["log"]]
    return [file["sha256"] for file in (*files, stored["policy"])]


def wait_for_a_commit(process, out):
    before = manifest(out)
    while process.poll() is None and manifest(out) == before:
        time.sleep(0.01)


def trial(env, steps, kills, longest, folder, rng):
    """Each kill falls up to `longest` seconds after a commit. One in five falls in start-up."""
    complete(start(env, steps, folder / "unbroken"))
    expected, stages, same, repeated = digests(folder / "unbroken"), [], [], 0
    while len(stages) < kills:
        out, first = folder / f"broken-{len(same)}", len(stages)
        while len(stages) < kills and manifest(out).get("status") != "complete":
            if len(stages) >= first + 3 and len(set(stages[-3:])) == 1:
                break  # this stage outlasts `longest`, so spend the other kills on a new run
            with start(env, steps, out) as process:
                if rng.random() < 0.8:
                    wait_for_a_commit(process, out)
                try:
                    process.wait(rng.uniform(0, longest))
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()
                    stored = manifest(out)
                    stages.append(
                        f"{stored.get('status')}@{stored.get('ledger', {}).get('training')}"
                    )
                else:
                    complete(process)
        complete(start(env, steps, out))
        same.append(digests(out) == expected)
        repeated += manifest(out)["ledger"].get("repeated", 0)
    return {
        "env": env,
        "steps": steps,
        "kills": len(stages),
        "killed_at": " ".join(stages),
        "runs": len(same),
        "identical": sum(same),
        "repeated_steps": repeated,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30, help="for each simulator")
    parser.add_argument("--port-steps", type=int, default=100_000)
    parser.add_argument("--mujoco-steps", type=int, default=20_000)
    parser.add_argument("--longest", type=float, default=2.0, help="seconds before a kill")
    parser.add_argument("--seed", type=int, default=0)
    asked, ok = parser.parse_args(), True
    rng = random.Random(asked.seed)
    for env, steps in (
        ("CartPole-v1", asked.port_steps),
        ("InvertedPendulum-v5", asked.mujoco_steps),
    ):
        with tempfile.TemporaryDirectory() as folder:
            result = trial(env, steps, asked.kills, asked.longest, Path(folder), rng)
        print(json.dumps(result), flush=True)
        ok &= result["identical"] == result["runs"]
    sys.exit(not ok)


if __name__ == "__main__":
    main()
