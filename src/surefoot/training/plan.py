"""A run's timetable, and its random numbers.

Training advances in blocks. A block's bounds and draws depend on the settings and its first step
alone, so neither driver needs a random generator and a resumed run repeats an unbroken one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.settings import Settings, caution_share
from surefoot.core.spaces import Spaces

_BLOCK_NUMBERS = 1 << 18  # transitions drawn at once for a block's updates
_NOISE_PLACES = 1 << 14
_HELD_STEPS = 3
_FIRST_UPDATES = 2000
_DARING = 0.1, 0.4  # at the first step and the last
_LONGEST_BLOCK = 4096
_SHORTEST_BLOCK = 32


class Draws(NamedTuple):
    """A block's random numbers and schedules, padded so that one program serves all blocks."""

    forced: Array  # (steps,) take the random action: during warm-up, or with DQN's epsilon
    random_action: Array  # (steps, action_width)
    action_noise: Array  # (steps, action_width)
    sampled: Array  # (updates, batch) steps to learn from
    noise: Array  # standard normal numbers, of which each update reads a stretch
    noise_at: Array  # (updates,) where that begins
    pace: Array  # the share of the learning rate
    average_rate: Array  # how far an update moves the averaged weights


class Block(NamedTuple):
    """Steps `first` to `last` of training."""

    first: int
    last: int
    updates_before: Array  # (steps + 1,) how many of the block's updates precede each step


def checkpoint_steps(steps: int, count: int, spacing: str, warm_up: int) -> list[int]:
    """When to keep a checkpoint. `early` spaces them by the square of their number."""
    numbers = np.arange(1, count + 1)
    shares = (numbers / count) ** (2 if spacing == "early" else 1)
    # A checkpoint from the warm-up would be an untrained network.
    skipped = min(warm_up, steps - count) if round(shares[0] * steps) <= warm_up else 0
    later = np.maximum(np.round(shares * (steps - skipped)), numbers)
    return (skipped + later).astype(int).tolist()


@dataclass(frozen=True)
class Plan:
    """The timetable of `steps` training steps."""

    settings: Settings
    spaces: Spaces
    noise_width: int
    steps: int
    horizon: int  # schedules run over this many steps, which extending a run leaves alone
    logged: int = 0  # rows of the user's data, which replay holds as the steps before the first

    @cached_property
    def checkpoints(self) -> list[int]:
        """The steps after which a checkpoint is kept."""
        settings = self.settings
        count, spacing = settings.checkpoints, settings.checkpoint_spacing
        first_update = (settings.learning_starts // settings.train_freq + 1) * settings.train_freq
        copies = settings.n_envs  # they step together, so all bounds are multiples of this
        count, warm_up = min(count, self.steps // copies), (first_update - 1) // copies
        return [copies * n for n in checkpoint_steps(self.steps // copies, count, spacing, warm_up)]

    @cached_property
    def longest_block(self) -> int:
        """Steps in a block at most."""
        settings = self.settings
        per_round = settings.gradient_steps * settings.batch_size
        steps = min(max(1, _BLOCK_NUMBERS // per_round) * settings.train_freq, _LONGEST_BLOCK)
        return max(steps, settings.n_envs)

    @cached_property
    def ring_size(self) -> int:
        """Rows in the replay ring: a power of two, so that similar runs share one program."""
        needed = min(self.logged + self.steps, self.settings.buffer_size + self.longest_block)
        return 1 << max(needed - 1, 1).bit_length()

    def block_end(self, first: int) -> int:
        """Blocks are short at first, while the observations' statistics still move."""
        length = min(max(_SHORTEST_BLOCK, first // 4), self.longest_block)
        length = max(length - length % self.settings.n_envs, self.settings.n_envs)
        return min(first + length, next(step for step in self.checkpoints if step > first))

    def block(self, first: int, last: int) -> Block:
        """Which steps of a block are followed by updates."""
        settings = self.settings
        taken = np.arange(first + 1, first + self.longest_block + 1)
        due = (taken % settings.train_freq == 0) & (taken > settings.learning_starts)
        counts = (due & (taken <= last)) * settings.gradient_steps
        return Block(first, last, np.concatenate([[0], counts.cumsum()]).astype(np.int32))

    def draws(self, block: Block, holds: bool) -> Draws:
        """The block's random numbers. With `holds`, a push is a random action that is held."""
        settings, rng = self.settings, stream(self.settings.seed, "block", block.first)
        steps = np.arange(block.first, block.first + self.longest_block)
        room = -(-self.longest_block // settings.train_freq) * settings.gradient_steps
        taken = np.repeat(steps + 1, np.diff(block.updates_before))[:, None]
        sampled = np.zeros((room, settings.batch_size), np.int32)
        ages = rng.random((len(taken), settings.batch_size)) * np.minimum(
            self.logged + taken, settings.buffer_size
        )
        sampled[: len(taken)] = taken - 1 - ages.astype(np.int32)
        daring = self.daring(block.first)
        epsilon = daring * self.epsilon(steps)
        forced = (steps < settings.learning_starts) | (rng.random(len(steps)) < epsilon)
        random_action = self.spaces.random_actions(len(steps), rng)
        rate = holds * daring * settings.push_rate * caution_share(block.first / self.horizon)
        for push in np.flatnonzero(rng.random(len(steps)) < rate):
            held = slice(push, push + _HELD_STEPS * settings.n_envs, settings.n_envs)
            forced[held], random_action[held] = True, random_action[push]
        needed = settings.batch_size * (self.noise_width + self.spaces.obs_size)
        per_step = settings.gradient_steps / settings.train_freq
        pace = np.interp(block.first, (0, self.steps), (1, settings.final_learning_share))
        return Draws(
            forced=forced,
            random_action=random_action,
            action_noise=daring * rng.standard_normal(random_action.shape, np.float32),
            sampled=sampled,
            noise=rng.standard_normal(needed + _NOISE_PLACES, np.float32),
            noise_at=rng.integers(_NOISE_PLACES, size=room, dtype=np.int32),
            pace=np.float32(pace),
            average_rate=np.float32(1 / max(settings.average_steps * per_step, 1)),
        )

    def daring(self, step: int) -> float:
        """The share of the usual exploration. A learner that imitates begins with little."""
        share = np.interp(step, (0, self.horizon), _DARING)
        return float(share) if self.settings.imitation else 1.0

    def first_draws(self) -> Iterator[tuple[int, Draws]]:
        """The updates that imitate logged rows before the first step, in rounds."""
        draws = self.draws(self.block(0, 0), holds=False)
        for first in range(0, _FIRST_UPDATES, room := len(draws.sampled)):
            rng = stream(self.settings.seed, "imitation", first)
            oldest = -min(self.logged, self.settings.buffer_size)
            sampled = rng.integers(oldest, 0, draws.sampled.shape, np.int32)
            yield min(room, _FIRST_UPDATES - first), draws._replace(sampled=sampled)

    def epsilon(self, steps: Array) -> Array:
        """DQN's chance of a random action."""
        settings = self.settings
        if settings.algo != "dqn":
            return 0.0
        ends = settings.exploration_initial_eps, settings.exploration_final_eps
        return np.interp(steps, (0, settings.exploration_fraction * self.horizon + 1e-9), ends)
