"""Telling whether a model trained under `VecNormalize`, which its zip does not say.

A zip holds `_last_obs` and `_last_original_obs`. PPO and A2C set the second only under
`VecNormalize`. Off-policy models always set it: under `VecNormalize` the pair is one observation,
scaled and raw, and otherwise it is two consecutive ones. So their pairs are compared with what the
simulator really does.
"""

from collections.abc import Sequence

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.records import Transitions, join
from surefoot.envs.simulator import Simulator
from surefoot.sb3.archives import Saved
from surefoot.sb3.collect import collect

_PROBES, _PROBE_STEPS = 20, 20
_MARGIN = 3.0


def looks_normalised(
    models: Sequence[Saved], simulator: Simulator, rng: np.random.Generator
) -> tuple[bool, Transitions | None]:
    """The verdict, and the steps that were taken to reach it."""
    pairs = [
        (model.last_original_obs, model.last_obs)
        for model in models
        if model.last_original_obs is not None
        and np.shape(model.last_obs) == np.shape(model.last_original_obs)
    ]
    if not pairs or simulator.spaces.one_hot.all():
        return False, None
    if models[-1].design.family == "on-policy":
        return True, None

    def act(obs: Array) -> Array:
        return simulator.spaces.random_actions(len(obs), rng)

    probe = join([collect(simulator, act, _PROBE_STEPS, rng) for _ in range(_PROBES)])
    before, after = map(np.concatenate, zip(*pairs, strict=True))
    follows = np.all(np.abs(after - before) <= _reach(probe.next_obs - probe.obs), axis=1)
    firsts = np.array([simulator.reset(seed) for seed in rng.integers(2**31, size=_PROBES)])
    centre = firsts.mean(axis=0)
    restarts = np.all(np.abs(after - centre) <= _reach(firsts - centre), axis=1)
    possible = (follows | restarts) & _keeps_identities(after, probe.next_obs)
    return bool(possible.mean() <= 0.5), probe


def _reach(offsets: Array) -> Array:
    return _MARGIN * np.abs(offsets).max(axis=0) + 1e-6


def _keeps_identities(obs: Array, real: Array) -> Array:
    """Whether neighbouring coordinates that are a cosine and a sine in `real` still are."""

    def on_circle(rows: Array) -> Array:
        return np.abs(np.hypot(rows[:, 1:], rows[:, :-1]) - 1) < 1e-4

    circles = on_circle(real).all(axis=0) & (np.ptp(real[:, 1:], axis=0) > 0)
    return on_circle(obs)[:, circles].all(axis=1)
