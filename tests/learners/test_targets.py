"""What the critic is fitted to, against slow and plain references."""

import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.core.networks import identity_normaliser
from surefoot.data.replay import RISK_GAMMA, Replay, Scales, pack
from surefoot.learners.critics import project


@pytest.mark.parametrize("atoms", [2, 11, 51])
def test_the_projection_equals_bellemares_algorithm_1(atoms):
    rng, support = np.random.default_rng(atoms), np.linspace(-6, 6, atoms, dtype=np.float32)
    mass = rng.dirichlet(np.full(atoms, 0.3), 200).astype(np.float32)
    reward = np.float32(rng.normal(size=200) * rng.choice([0, 0.05, 1, 10, 1e6], 200))
    discount = np.float32(rng.choice([0, 1e-3, 0.5, 0.97, 1], 200))
    moved = np.clip(reward[:, None] + discount[:, None] * support, -6, 6)
    shares = np.maximum(1 - abs(moved[:, :, None] - support) / (support[1] - support[0]), 0)
    expected = np.einsum("bi,bij->bj", mass, shares)
    np.testing.assert_allclose(project(mass, reward, discount, support), expected, atol=2e-4)


@pytest.mark.parametrize("n_steps", [1, 2, 5])
def test_n_step_sums_stop_at_episode_ends_and_at_the_newest_row(n_steps):
    rng, gamma, taken, size = np.random.default_rng(n_steps), 0.9, 77, 64
    reward, ended, failed = rng.normal(size=taken), *(rng.random((2, taken)) < 0.25)
    terminated = ended & (rng.random(taken) < 0.5)
    step = np.arange(taken, dtype=np.float32)[:, None]
    ring = np.zeros((size, 7), np.float32)
    ring[np.arange(taken) % size] = pack(step, step, reward, step + 1, failed, terminated, ended)
    scales = Scales(identity_normaliser(1), 2.0, 1.0, -0.5, 7.0, 3.0, 0.0, 1.0, 0.0)
    paid = np.where(failed, np.minimum(reward, -0.5) - np.where(terminated, 7, 3), reward)
    firsts = np.arange(taken - size, taken)
    batch = Replay(1, 1, gamma, n_steps).sample(jnp.asarray(ring), firsts, taken, scales, 0.0)
    for row, first in enumerate(firsts):
        last = first
        while last - first + 1 < n_steps and not ended[last] and last + 1 < taken:
            last += 1
        total = sum(gamma ** (t - first) * paid[t] for t in range(first, last + 1))
        length, goes_on, fell = (
            last - first + 1,
            not terminated[last],
            failed[first : last + 1].any(),
        )
        found = batch.reward, batch.discount, batch.next_x[:, 0], batch.failed, batch.risk_discount
        risk_discount = RISK_GAMMA**length * (goes_on and not fell)
        expected = 2 * total, gamma**length * goes_on, last + 1, fell, risk_discount
        np.testing.assert_allclose([column[row] for column in found], expected, atol=1e-5)
