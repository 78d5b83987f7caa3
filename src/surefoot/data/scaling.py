"""Running statistics of observations and rewards."""

from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.networks import LARGEST_RETURN, identity_normaliser, standardiser
from surefoot.core.records import Transitions
from surefoot.core.settings import Settings, caution_share, leash
from surefoot.core.spaces import Spaces
from surefoot.data.replay import Scales


class RunningStats(NamedTuple):
    """Count, mean and summed squared deviation of each observation coordinate, then the reward."""

    rows: Array
    mean: Array
    squares: Array

    @staticmethod
    def empty(obs_size: int) -> "RunningStats":
        """The statistics of no data."""
        return RunningStats(np.zeros(()), np.zeros(obs_size + 1), np.zeros(obs_size + 1))

    def including(self, obs: Array, reward: Array) -> "RunningStats":
        """The statistics with more rows taken in (Chan, Golub and LeVeque, 1979)."""
        rows = np.column_stack([obs, reward]).astype(np.float64)
        count, shift = self.rows + len(rows), rows.mean(0) - self.mean
        squares = self.squares + len(rows) * (rows.var(0) + shift**2 * self.rows / count)
        return RunningStats(np.asarray(count), self.mean + shift * len(rows) / count, squares)


class Returns(NamedTuple):
    """How large discounted returns get, and what a step without failure pays."""

    running: float = 0.0  # it goes on across time limits, as values do
    largest: float = 0.0
    safe_steps: float = 0.0
    safe_total: float = 0.0

    def including(self, rows: Transitions, gamma: float) -> "Returns":
        """The statistics with the log's next rows taken in."""
        running, largest, steps, total = map(float, self)
        for reward, ends in zip(rows.reward.tolist(), rows.terminated.tolist(), strict=True):
            running = gamma * running + reward
            largest, running = max(largest, abs(running)), 0.0 if ends else running
        safe = rows.reward[~(rows.failed | rows.terminated)]
        return Returns(running, largest, steps + len(safe), total + safe.sum(dtype=np.float64))


def scales_of(
    stats: RunningStats,
    returns: Returns | None,
    spaces: Spaces,
    settings: Settings,
    progress: float,
) -> Scales:
    """Standardised observations, and rewards that fit the critic's atoms or have unit size."""
    spread = np.sqrt(stats.squares / np.maximum(stats.rows, 1))
    typical = np.hypot(stats.mean[-1], spread[-1]) or 1.0
    normaliser, scale = identity_normaliser(spaces.obs_size), 1.0
    if settings.normalize:
        normaliser = standardiser(stats.mean[:-1], spread[:-1], spaces.one_hot)
        scale = 1 / typical
    else:
        typical = 1.0
    safe_reward, forfeit, fine = np.inf, 0.0, 0.0
    if returns and settings.caution:
        # Failing must not pay: neither in that step, nor by escaping the costs still to come.
        safe_reward = returns.safe_total / max(returns.safe_steps, 1)
        fine = typical
        escaped = max(-safe_reward, 0) if returns.largest else fine  # with no reward, all would tie
        forfeit = escaped / max(1 - settings.gamma, 1e-4)
    if returns and settings.atoms > 1:
        scale = LARGEST_RETURN / (max(returns.largest, forfeit) or 1.0)
    care = caution_share(progress)
    noise = care * settings.sensor_noise * spread[:-1] * ~spaces.one_hot / normaliser.scale
    numbers: tuple[Array, ...] = (
        scale,
        typical,
        safe_reward,
        forfeit,
        fine,
        noise,
        care * settings.caution,
    )
    numbers += (settings.imitation / leash(progress),)
    return Scales(normaliser, *(np.asarray(number, np.float32) for number in numbers))
