"""Whether `stress` keeps its promises, and how long it takes.

    python benchmarks/stress.py
    python benchmarks/stress.py --run runs/hopper

With no run, it simulates plants whose answers are known: how often a policy just past a limit
passes, and how often an interval covers the breaking point. With one, it times `stress` on a copy.
"""

import argparse
import os
import shutil
import tempfile
import time

import numpy as np
from scipy import optimize, stats

import surefoot
from surefoot.core.breaking import LOST_RETURN, MORE_FAILURES, Baseline, Scale, Search
from surefoot.core.records import Episodes
from surefoot.core.sequential import SequentialTest

FIRST_SEED = 2000
CURVES = {  # the share of episodes that a level makes fail, and the share that fail anyway
    "noise past a margin": (lambda x: 2 * stats.norm.sf(0.6 / x), 0),
    "one side of a range": (lambda x: np.maximum(1 - 0.2 / x, 0) / 2, 0),
    "rare shocks": (lambda x: 1 - np.exp(-x), 0),
    "a cliff": (lambda x: 1.0 * (x > 0.33), 0),
    "10% fail anyway": (lambda x: 1 - np.exp(-((x / 0.8) ** 3)), 0.1),
    "falls, with no rule": (lambda x: 1 - np.exp(-((x / 0.8) ** 3)), None),
}


def outcomes(failed, returns=None):
    returns = 1.0 - failed if returns is None else returns
    return Episodes(returns, np.ones(len(failed), int), failed, np.arange(len(failed)))


def false_passes():
    """Each test is asked after every episode, up to its hundredth failure."""
    rng, falls = np.random.default_rng(FIRST_SEED), range(100)
    test = SequentialTest(0.01, None, 0)
    passes_at = [k + test.judge(outcomes(np.ones(k, bool)))["needed"] for k in falls]
    passed = rng.geometric(0.01001, (100_000, len(falls))).cumsum(axis=1) > passes_at
    print(f"1.001% fail, against a limit of 1%: {passed.any(axis=1).mean():.2%} pass")
    test, passes_at = SequentialTest(None, 2970.03, 0), []
    for k in falls:
        failed = np.arange(k + 1) < k
        passes_at.append(k + 1 + test.judge(outcomes(failed, 3000.0 * ~failed))["needed"])
    passed = rng.geometric(0.01, (100_000, len(falls))).cumsum(axis=1) > passes_at
    print(f"1% fall from 3,000 to 0, against 2,970.03: {passed.any(axis=1).mean():.2%} pass")


def coverage(curve, anyway, rounds, seeds):
    has_rule, anyway = anyway is not None, anyway or 0
    share = MORE_FAILURES / (1 - anyway) if has_rule else LOST_RETURN
    truth, points = optimize.brentq(lambda x: curve(x) - share, 0.001, 9), []
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        rng = np.random.default_rng(seed)
        search, nominal = Search(Scale(0.001, 0.1, 10), rng), rng.random(sum(rounds)) < anyway
        for count in rounds:
            if not search.settled:
                levels = search.propose(count)
                search.add(
                    levels, outcomes(rng.random(count) < anyway + (1 - anyway) * curve(levels))
                )
                search.fit(Baseline(outcomes(nominal[: max(len(search.levels), 16)]), 1, has_rule))
        point = search.result()
        points.append(
            [point["level"] or np.inf, point["interval"][0], point["interval"][1] or np.inf]
        )
    level, low, high = np.transpose(points)
    error = np.exp(np.median(abs(np.log(level / truth))))
    return f"covers {np.mean((low <= truth) & (truth <= high)):.0%}, off by {error - 1:.0%}"


def timed(run):
    with tempfile.TemporaryDirectory() as folder:
        copy, began = shutil.copytree(run, f"{folder}/run"), time.perf_counter()
        result = surefoot.stress(copy)
    cpu, wall = sum(os.times()[:4]), time.perf_counter() - began
    print(f"{result['steps']:,} steps in {wall:.0f} s, and {cpu:.0f} s of CPU")
    for kind, point in result["breaking_points"].items():
        print(kind, point)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run")
    parser.add_argument("--seeds", type=int, default=100)
    asked = parser.parse_args()
    if asked.run:
        timed(asked.run)
    else:
        false_passes()
        for name, case in CURVES.items():
            for rounds in ((8, 8, 8, 12, 12), (8, 8, 8, 12, 18, 27, 40, 60, 19)):
                print(f"{name}, {sum(rounds)} episodes: {coverage(*case, rounds, asked.seeds)}")
