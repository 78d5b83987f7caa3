"""The host driver: any Gymnasium environment, stepped from Python.

Actions come from NumPy. Updates run several to a call, on another thread, while the simulator
takes its next steps with the network of the call before.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.networks import MLP
from surefoot.core.precision import jit32
from surefoot.core.protocols import Learner
from surefoot.core.records import Starts, Transitions
from surefoot.core.settings import LearnerSettings
from surefoot.envs.simulator import Outcome, Simulator
from surefoot.learners.replay import Replay, Scales, pack
from surefoot.runs.odometer import Odometer
from surefoot.training.driver import Learning, learn
from surefoot.training.plan import Block, Draws

_UPDATES_PER_CALL = 16


class Memory(NamedTuple):
    """The driver between steps, apart from the simulator itself."""

    learning: Learning
    acting: MLP
    start_seed: Array  # with the log, these three repeat the episode in progress
    start_state: Array
    steps_left: Array  # of the episode; 0 between episodes


@partial(jit32, static_argnums=(0, 1), donate_argnums=3)
def _store_and_learn(
    learner: Learner,
    replay: Replay,
    learning: Learning,
    ring: Array,
    rows: Array,
    counts: Array,
    draws: Draws,
    scales: Scales,
) -> tuple[Learning, Array]:
    fresh, taken, *updates = counts
    offsets = jnp.arange(len(rows))
    places = jnp.where(offsets < fresh, (taken - fresh + offsets) & (len(ring) - 1), len(ring))
    ring = ring.at[places].set(rows, mode="drop")
    return learn(learner, replay, learning, ring, taken, tuple(updates), draws, scales), ring


class HostDriver:
    """Runs one seed on the real simulator."""

    def __init__(
        self,
        learner: Learner,
        replay: Replay,
        simulator: Simulator,
        memory: Memory,
        ring: Array,
        odometer: Odometer,
        settings: LearnerSettings,
    ) -> None:
        self._learner, self._replay, self._simulator = learner, replay, simulator
        self._learning, self._ring = jax.device_put((memory.learning, ring))
        self._acting, self._steps_left = memory.acting, int(memory.steps_left)
        self._start = int(memory.start_seed), memory.start_state
        self._odometer = odometer
        self._stride = settings.train_freq * max(1, _UPDATES_PER_CALL // settings.gradient_steps)
        self._unstored: list[tuple[Any, ...]] = []
        self._undrained: list[tuple[Any, ...]] = []
        self._loss = 0.0

    @staticmethod
    def fresh_memory(learning: Learning, state_size: int) -> Memory:
        """The memory of a run that has taken no step."""
        zero = np.zeros((), np.int64)
        return Memory(learning, learning.state.net, zero, np.zeros(state_size), zero)

    def rejoin(self, obs: Array) -> None:
        """Go on with the unfinished episode from `obs`. With None, the next step begins another."""
        self._obs = obs
        if obs is None:
            self._steps_left = 0

    def begin(self, block: Block, draws: Sequence[Draws], scales: Sequence[Scales]) -> None:
        self._block, self._draws, self._scales = block, draws[0], scales[0]
        self._on_device = jax.device_put((self._draws, self._scales))

    def advance(self, step: int, queues: Sequence[Starts], pause: Callable[[], bool]) -> None:
        block, draws, simulator, queue = self._block, self._draws, self._simulator, queues[0]
        used = 0
        for index in range(step - block.first, block.last - block.first):
            if begins := not self._steps_left:
                if used == len(queue.seed):
                    return
                self._start = int(queue.seed[used]), queue.state[used]
                self._obs = simulator.reset(
                    queue.seed[used], queue.state[used] if queue.chosen[used] else None
                )
                steps_left, used = int(queue.cut[used]), used + 1
            else:
                steps_left = self._steps_left
            obs, state = self._obs, simulator.state()
            if draws.forced[index]:
                action = draws.random_action[index : index + 1]
            else:
                x = self._scales.normaliser(obs[None])
                action = self._learner.explore(self._acting, x, draws.action_noise[index])
            self._obs, reward, terminated, truncated, failed = self._step(action)
            truncated = truncated or (steps_left == 1 and not terminated)
            self._steps_left = 0 if terminated or truncated else steps_left - 1
            row = obs, action[0], reward, self._obs, terminated, truncated, failed, begins
            self._unstored.append(row)
            self._undrained.append((*row, np.nan, state))
            if (index + 1) % self._stride == 0 or block.first + index + 1 == block.last:
                self._learn(index)
            if not math.isfinite(self._loss) or pause():
                return

    def _step(self, action: Array) -> Outcome:
        spaces = self._simulator.spaces
        (taken,) = spaces.to_env(action)
        self._odometer.add(1)
        return self._simulator.step(int(taken) if spaces.discrete else taken)

    def _learn(self, index: int) -> None:
        obs, action, reward, next_obs, terminated, truncated, failed, *_ = map(
            np.array, zip(*self._unstored, strict=True)
        )
        rows = np.zeros(
            (min(self._stride, len(self._draws.forced)), self._replay.width), np.float32
        )
        flags = failed, terminated, terminated | truncated
        rows[: len(obs)] = pack(obs, action, reward, next_obs, *flags)
        self._unstored = []
        self._acting = jax.tree.map(np.asarray, self._learning.state.net)
        self._loss = float(np.asarray(self._learning.loss))
        before = self._block.updates_before
        updates = before[index - index % self._stride], before[index + 1]
        counts = np.array([len(obs), self._block.first + index + 1, *updates], np.int32)
        self._learning, self._ring = _store_and_learn(
            self._learner, self._replay, self._learning, self._ring, rows, counts, *self._on_device
        )

    def drain(self) -> list[Transitions]:
        rows, self._undrained = self._undrained, []
        types = "f4", "f4", "f4", "f4", "?", "?", "?", "i1", "f4", "f8"
        return [Transitions(*map(np.array, zip(*rows, strict=True), types))] if rows else []

    def needs_start(self, lane: int) -> bool:
        return not self._steps_left

    def loss(self, lane: int) -> float:
        return self._loss

    def learning(self, lane: int) -> Learning:
        return jax.tree.map(np.asarray, self._learning)

    def memory(self, lane: int) -> Memory:
        seed, state = self._start
        left = np.int64(self._steps_left)
        return Memory(self.learning(lane), self._acting, np.int64(seed), state, left)
