"""Distributions of returns on evenly spaced atoms (Bellemare, Dabney and Munos, 2017)."""

import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array


def project(probabilities: Array, reward: Array, discount: Array, support: Array) -> Array:
    """Eq. 7: the distribution of `reward + discount * Z` on the atoms, in linear time.

    The projected mass up to an atom is the slope, from it to the next, of the mean shortfall
    E[max(x - reward - discount Z, 0)]. That is linear between the moved atoms.

    Args:
        probabilities: (batch, atoms), of Z.
        reward: (batch,).
        discount: (batch,), from 0 to 1.
        support: (atoms,), a NumPy array.
    """
    atoms, gap = len(support), support[1] - support[0]
    below = np.triu(np.ones((atoms, atoms + 1), np.float32), 1)  # sums over the first k atoms
    mass, moment = probabilities @ below, probabilities @ (below * support[:, None])
    # A larger reward moves all mass to an end just the same, and would cost precision.
    reach = support[-1] - support[0]
    x, discount = support - jnp.clip(reward, -reach, reach)[:, None], discount[:, None]
    passed = (x / jnp.maximum(discount, 1e-12) - support[0]) / gap + 1
    count = jnp.clip(passed, 0, atoms).astype(jnp.int32)
    mass, moment = (
        jnp.take_along_axis(sums, count, axis=1, mode="promise_in_bounds")
        for sums in (mass, moment)
    )
    cumulative = jnp.diff(x * mass - discount * moment) / gap
    return jnp.diff(cumulative, prepend=jnp.float32(0), append=jnp.float32(1))
