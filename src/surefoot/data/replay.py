"""The replay buffer: one packed ring of rows, updated in place on the device."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from surefoot.core.arrays import Actions, Array, Obs, PerRow, namespace
from surefoot.core.networks import Normaliser
from surefoot.core.protocols import Batch
from surefoot.core.records import Transitions

RISK_GAMMA = 0.99  # the risk looks about 100 steps ahead


class Scales(NamedTuple):
    """Applied as rows are sampled, so that the buffer itself never goes stale."""

    normaliser: Normaliser
    reward: Array  # multiplies rewards, and the next four, which are in the environment's units
    typical_reward: Array
    safe_reward: Array  # the most that a failing step pays
    forfeit: Array  # the further cost of a failure that ends its episode
    fine: Array  # and of one that does not
    sensor_noise: Array  # (1, obs_size) deviations, after the normaliser
    caution: Array
    imitation: Array


def pack(obs: Obs, action: Actions, reward: PerRow, next_obs: Obs, *flags: Array) -> Array:
    """Transitions as rows of the ring. The flags are failed, terminated, and ended in any way."""
    xp = namespace(obs)
    scalars = xp.stack([xp.astype(x, xp.float32) for x in (reward, *flags)], axis=-1)
    return xp.concat([obs, next_obs, action, scalars], axis=-1)


def pack_rows(rows: Transitions, broken_off: bool = False) -> Array:
    """`pack` for a record. An episode ends where another begins, and here if it is `broken_off`."""
    ended = rows.terminated | rows.truncated
    ended[:-1] |= rows.origin[1:] > 0
    ended[-1:] |= broken_off
    return pack(*rows[:4], rows.failed, rows.terminated, ended)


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
        return 2 * self.obs_size + self.action_width + 4

    def unpack(self, rows: Array) -> tuple[Array, ...]:
        """The arguments of `pack`, with the flags as 0 and 1."""
        size = self.obs_size
        obs, next_obs, action = rows[:, :size], rows[:, size : 2 * size], rows[:, 2 * size : -4]
        return obs, action, rows[:, -4], next_obs, *rows[:, -3:].T

    def sample(
        self, ring: jax.Array, steps: Array, taken: Array, scales: Scales, noise: Array
    ) -> Batch:
        """The n-step transitions that begin at `steps`, once `taken` steps are stored.

        A sum stops at its episode's end or the newest row. Only termination stops the bootstrap.
        `noise`, (batch, obs_size), is standard normal.
        """
        last = len(ring) - 1  # a power of two, less one
        ahead = steps[:, None] + jnp.arange(self.n_steps)
        tails: Array = ring[:, -4:].at[ahead & last].get(mode="promise_in_bounds")
        reward, failed, terminated, ended = (tails[..., column] for column in range(4))
        stops = (ended > 0) | (ahead + 1 >= taken)
        final = jnp.min(jnp.where(stops, ahead, ahead[:, -1:]), axis=1)
        summed = ahead <= final[:, None]
        unpaid = jnp.minimum(reward, scales.safe_reward) - jnp.where(
            terminated > 0, scales.forfeit, scales.fine
        )
        reward = jnp.where(failed > 0, unpaid, reward) * self.gamma ** jnp.arange(self.n_steps)
        reward, failed = jnp.sum(reward * summed, axis=1), jnp.max(failed * summed, axis=1)
        first, final_row = (
            ring.at[at & last].get(mode="promise_in_bounds") for at in (steps, final)
        )
        obs, action, *_ = self.unpack(first)
        *_, next_obs, _, terminated, _ = self.unpack(final_row)
        length = (final - steps + 1).astype(jnp.float32)
        return Batch(
            x=scales.normaliser(obs),
            action=action,
            reward=reward * scales.reward,
            next_x=scales.normaliser(next_obs),
            discount=self.gamma**length * (1 - terminated),
            failed=failed,
            risk_discount=RISK_GAMMA**length * (1 - terminated) * (1 - failed),
            sensor_noise=noise * scales.sensor_noise,
            caution=scales.caution,
            imitation=scales.imitation,
            typical_reward=scales.typical_reward * scales.reward,
        )
