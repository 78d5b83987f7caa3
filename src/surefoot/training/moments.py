"""Running statistics of observations and rewards."""

from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.networks import identity_normaliser, standardiser
from surefoot.core.spaces import Spaces
from surefoot.learners.replay import Scales


class Moments(NamedTuple):
    """Count, mean and summed squared deviation of each observation coordinate, then the reward."""

    count: Array
    mean: Array
    squares: Array

    @staticmethod
    def empty(obs_size: int) -> "Moments":
        """The moments of no data."""
        return Moments(np.zeros(()), np.zeros(obs_size + 1), np.zeros(obs_size + 1))

    def including(self, obs: Array, reward: Array) -> "Moments":
        """The moments with more rows taken in (Chan, Golub and LeVeque, 1979)."""
        rows = np.column_stack([obs, reward]).astype(np.float64)
        count, shift = self.count + len(rows), rows.mean(0) - self.mean
        squares = self.squares + len(rows) * (rows.var(0) + shift**2 * self.count / count)
        return Moments(np.asarray(count), self.mean + shift * len(rows) / count, squares)

    def scales(self, spaces: Spaces, normalize: bool) -> Scales:
        """Standardised observations, and rewards of unit root mean square."""
        if not normalize:
            return Scales(identity_normaliser(spaces.obs_size), np.float32(1))
        spread = np.sqrt(self.squares / np.maximum(self.count, 1))
        typical_reward = np.hypot(self.mean[-1], spread[-1]) or 1.0
        normaliser = standardiser(self.mean[:-1], spread[:-1], spaces.one_hot)
        return Scales(normaliser, np.float32(1 / typical_reward))
