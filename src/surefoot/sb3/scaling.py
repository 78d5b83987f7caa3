"""Telling whether a model trained under `VecNormalize`, which its zip does not say.

A zip holds `_last_obs` and `_last_original_obs`. PPO, A2C and ARS set the second only under
`VecNormalize`. Off-policy models always set it: under `VecNormalize` the pair is one observation,
scaled and raw, and otherwise it is two consecutive ones. So their pairs are compared with what the
simulator really does.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from surefoot.core.arrays import Array
from surefoot.core.networks import Normaliser
from surefoot.core.records import Transitions, join
from surefoot.envs.simulator import Simulator
from surefoot.sb3.archives import Saved
from surefoot.sb3.collect import collect

_PROBES, _PROBE_STEPS = 20, 20
_MARGIN = 3.0
_BY_CHANCE = 0.1
_DRIFT = 0.5  # in deviations: statistics may be saved a little after their model


def looks_normalised(
    models: Sequence[Saved], simulator: Simulator, rng: np.random.Generator
) -> tuple[bool, Transitions | None]:
    """The verdict, and the steps that were taken to reach it. In doubt, it is yes."""
    models = [model for model in models if model.last_original_obs is not None]
    if not models or simulator.spaces.one_hot.all():
        return False, None
    pairs = [
        (model.last_original_obs, model.last_obs)
        for model in models
        if np.shape(model.last_obs) == np.shape(model.last_original_obs)
    ]
    if not pairs or not models[-1].design.off_policy:
        return True, None

    def act(obs: Array) -> Array:
        return simulator.spaces.random_actions(len(obs), rng)

    probe = join([collect(simulator, act, _PROBE_STEPS, rng) for _ in range(_PROBES)])
    before, after = map(np.concatenate, zip(*pairs, strict=True))
    follows = np.all(np.abs(after - before) <= _reach(probe.next_obs - probe.obs), axis=1)
    firsts = np.array([simulator.reset(seed) for seed in rng.integers(2**31, size=_PROBES)])
    centre = firsts.mean(axis=0)
    reach, circles = _reach(firsts - centre), _on_circle(probe.next_obs).all(axis=0)
    circles &= np.ptp(probe.next_obs[:, 1:], axis=0) > 0
    # Among wide resets, a standardised observation would pass for one by chance.
    telling = circles.any() or np.prod(ndtr(centre + reach) - ndtr(centre - reach)) < _BY_CHANCE
    restarts = np.all(np.abs(after - centre) <= reach, axis=1) & telling
    possible = (follows | restarts) & _on_circle(after)[:, circles].all(axis=1)
    return bool(possible.mean() <= 0.5), probe


def saw_through(model: Saved, normaliser: Normaliser, scaled: Array) -> bool:
    """False where the model's last observations show that it did not see through `normaliser`."""
    seen, raw = model.last_obs, model.last_original_obs
    if raw is None:
        return seen is None
    if not model.design.off_policy or np.shape(seen) != np.shape(raw):
        return True
    miss = np.abs(normaliser(raw) - seen)[:, scaled].mean()
    return bool(miss <= min(np.abs(raw - seen)[:, scaled].mean() + 1e-6, _DRIFT))


def _reach(offsets: Array) -> Array:
    return _MARGIN * np.abs(offsets).max(axis=0) + 1e-6


def _on_circle(obs: Array) -> Array:
    """Whether each two neighbouring coordinates could be a cosine and a sine."""
    return np.abs(np.hypot(obs[:, 1:], obs[:, :-1]) - 1) < 1e-4
