"""The default learner's share of the machine's matrix rate, and the whole job beside SB3's SAC.

    taskset -c 0 python benchmarks/matrix_rate.py share
    python benchmarks/matrix_rate.py job

`share` counts the operations of an update's matrix products alone, and times all of the update,
sampling included. The matrix rate is the best of JAX and NumPy on large square products. They take
turns, so that a machine whose speed drifts does not decide the ratio.
"""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import suppress
from functools import partial
from unittest import mock

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

import surefoot
from surefoot.training import host

STEPS, ROUNDS, SIDES, SB3_STEPS = 100_000, 9, (512, 1024, 2048), 3000


def operations(jaxpr, delay):
    """Multiplications and additions in matrix products. A branch runs once in `delay` times."""
    total = 0
    for step in jaxpr.eqns:
        if step.primitive.name == "dot_general":
            (summed, _), _ = step.params["dimension_numbers"]
            terms = math.prod(step.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * terms * step.outvars[0].aval.size
        inner = sum(operations(each, delay) for each in jaxprs_in_params(step.params))
        total += inner / (delay if step.primitive.name == "cond" else 1)
    return total


def learner_call(env):
    """The arguments of one call of the learner, a twentieth of the way through the default job."""
    program, caught = host._store_and_learn, []

    def catch(*arguments):
        _, taken, first, last = arguments[5]
        if taken > STEPS // 20 and last - first == host._UPDATES_PER_CALL:
            caught.extend(arguments)
            raise InterruptedError
        return program(*arguments)

    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(host, "_store_and_learn", catch),
        suppress(InterruptedError),
    ):
        surefoot.train(env, STEPS, out=out)
    return caught


def matrix_rate():
    def rate(product, side):
        jax.block_until_ready(product())
        seconds = timeit.repeat(lambda: jax.block_until_ready(product()), number=1, repeat=5)
        return 2 * side**3 / statistics.median(seconds)

    rates = []
    for side in SIDES:
        a, b = np.random.default_rng(0).random((2, side, side), np.float32)
        rates.append(rate(partial(np.matmul, a, b), side))
        rates.append(rate(partial(jax.numpy.matmul, *jax.device_put((a, b))), side))
    return max(rates)


def share(env="Walker2d-v5", calls=100):
    learner, replay, learning, ring, *rest = learner_call(env)
    program = partial(host._store_and_learn, learner, replay)
    traced = jax.make_jaxpr(program)(learning, ring, *rest)
    each, rounds = operations(traced.jaxpr, learner.settings.policy_delay), []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        for _ in range(calls):
            learned, ring = program(learning, ring, *rest)
        jax.block_until_ready(learned)
        seconds = (time.perf_counter() - began) / calls / host._UPDATES_PER_CALL
        rounds.append((seconds, matrix_rate()))
    seconds, rates = np.transpose(rounds)
    return {
        "million_operations": round(each / 1e6, 1),
        "microseconds": round(np.median(seconds) * 1e6),
        "matrix_gflops": round(np.median(rates) / 1e9),
        "share_least_median_most": np.quantile(each / seconds / rates, [0, 0.5, 1])
        .round(2)
        .tolist(),
    }


def job(env="Walker2d-v5"):
    """Training steps a second, each with its defaults, so SB3's networks and batches are larger.

    Our time runs from start to exit, closing episodes included. SB3's leaves out its start.
    """
    from stable_baselines3 import SAC

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *f"-m surefoot train {env} --steps {STEPS} --out run".split()]
        run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
        seconds = timeit.timeit(run, number=1)
        ours = surefoot.Run(f"{folder}/run").ledger["training"] / seconds
    model = SAC("MlpPolicy", env).learn(200)
    learn = partial(model.learn, SB3_STEPS, reset_num_timesteps=False)
    sb3 = SB3_STEPS / timeit.timeit(learn, number=1)
    return {
        "seconds": round(seconds),
        "ours": round(ours),
        "sb3": round(sb3),
        "ratio": round(ours / sb3, 1),
    }


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in ("share", "job"):
        sys.exit(__doc__)
    print(json.dumps({"share": share, "job": job}[sys.argv[1]](*sys.argv[2:3])))
