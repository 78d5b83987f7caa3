"""At default settings, Algorithm 2 starts some episodes by variance and most by mean."""

import numpy as np
import pytest

from surefoot.core.settings import StartSettings
from surefoot.starts.gaussian_process import pick, posterior, scattered_reach, shifted_grid


def share_by_variance(pairs, reach):
    fired = []
    for known, asked in pairs:
        mean, variance = map(np.asarray, posterior(known, known[:, 0], asked, reach(known)))
        chosen = pick(mean, variance, np.ones(len(mean), bool), StartSettings().variance_threshold)
        fired.append(chosen != mean.argmax())
    return np.mean(fired)


@pytest.mark.parametrize(("side", "size"), [(16, 2), (2, 8)])
def test_on_grids(side, size):
    pairs = ([shifted_grid(side, size, 1, e + k) for k in (0, 1)] for e in range(80))
    assert 0.03 < share_by_variance(pairs, lambda _: size**0.5 / side) < 0.5


@pytest.mark.parametrize(("draw", "size"), [("random", 1), ("random", 8), ("standard_normal", 2)])
def test_on_random_states(draw, size):
    pairs = getattr(np.random.default_rng(0), draw)((80, 2, 256, size))
    assert 0.03 < share_by_variance(pairs, scattered_reach) < 0.5


def test_states_that_are_all_alike_leave_no_doubt():
    known = np.zeros((256, 2))
    mean, variance = posterior(known, np.full(256, 3.0), known, scattered_reach(known))
    np.testing.assert_allclose(mean, 3)
    assert variance.max() < 0.01
