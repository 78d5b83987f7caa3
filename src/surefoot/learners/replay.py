"""The replay buffer: one packed ring of rows, updated in place on the device."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp

from surefoot.core.arrays import Array, namespace
from surefoot.core.networks import Normaliser
from surefoot.core.protocols import Batch


class Scales(NamedTuple):
    """Applied as rows are sampled, so that the buffer itself never goes stale."""

    normaliser: Normaliser
    reward: Array


def pack(
    obs: Array, action: Array, reward: Array, next_obs: Array, terminated: Array, ended: Array
) -> Array:
    """Transitions as rows of the ring. `ended` is true after termination or truncation."""
    xp = namespace(obs)
    scalars = xp.stack([xp.astype(x, xp.float32) for x in (reward, terminated, ended)], axis=-1)
    return xp.concat([obs, next_obs, action, scalars], axis=-1)


@dataclass(frozen=True)
class Replay:
    """The ring's layout, and how targets are formed from it."""

    obs_size: int
    action_width: int
    gamma: float
    n_steps: int

    @property
    def width(self) -> int:
        """The length of a packed row."""
        return 2 * self.obs_size + self.action_width + 3

    def unpack(self, rows: Array) -> tuple[Array, ...]:
        """The arguments of `pack`, with the flags as 0 and 1."""
        size = self.obs_size
        obs, next_obs, action = (
            rows[..., :size],
            rows[..., size : 2 * size],
            rows[..., 2 * size : -3],
        )
        return obs, action, rows[..., -3], next_obs, rows[..., -2], rows[..., -1]

    def sample(self, ring: Array, steps: Array, taken: Array, scales: Scales) -> Batch:
        """The n-step transitions that begin at `steps`, once `taken` steps are stored.

        A sum stops at its episode's end or the newest row. Only termination stops the bootstrap.
        """
        last = len(ring) - 1  # a power of two, less one
        rows = ring.at[steps & last].get(mode="promise_in_bounds")
        obs, action, reward, next_obs, terminated, _ = self.unpack(rows)
        discount: Array = self.gamma
        if self.n_steps > 1:
            ahead = steps[:, None] + jnp.arange(self.n_steps)
            tails = ring[:, -3:].at[ahead & last].get(mode="promise_in_bounds")
            stops = (tails[..., 2] > 0) | (ahead + 1 >= taken)
            final = jnp.min(jnp.where(stops, ahead, ahead[:, -1:]), axis=1)
            weights = jnp.where(ahead <= final[:, None], self.gamma ** jnp.arange(self.n_steps), 0)
            reward = jnp.sum(weights * tails[..., 0], axis=1)
            discount = self.gamma ** (final - steps + 1).astype(jnp.float32)
            rows = ring.at[final & last].get(mode="promise_in_bounds")
            _, _, _, next_obs, terminated, _ = self.unpack(rows)
        normalise = scales.normaliser
        return Batch(
            x=normalise(obs),
            action=action,
            reward=reward * scales.reward,
            next_x=normalise(next_obs),
            discount=discount * (1 - terminated),
        )
