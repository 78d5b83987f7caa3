"""The host driver: any Gymnasium environment, stepped from Python.

Actions come from NumPy. Updates run several to a call, on another thread, while the simulator
takes its next steps with the network of the call before.
"""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.networks import MLP
from surefoot.core.protocols import Learner
from surefoot.core.pytrees import jit32
from surefoot.core.records import Starts, Transitions, join, take
from surefoot.data.replay import Replay, Scales, pack_rows
from surefoot.envs.rollouts import play
from surefoot.envs.vector import GymVectorEnv
from surefoot.training.driver import Learning, explore, learn
from surefoot.training.plan import Block, Draws
from surefoot.training.train_state import TrainState

_UPDATES_PER_CALL = 16
_LONGEST_REPEAT = 20_000  # steps of an episode that is restored by repeating it
_ONLY = np.zeros(1, int)  # the index of the one simulator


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
    ring: jax.Array,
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
        self, learner: Learner, replay: Replay, env: GymVectorEnv, memory: Memory, ring: Array
    ) -> None:
        self._learner, self._replay, self._env = learner, replay, env
        self._learning, self._ring = jax.device_put((memory.learning, ring))
        self._acting, self._steps_left = memory.acting, int(memory.steps_left)
        self._start = memory.start_seed, memory.start_state
        settings = learner.settings
        self._stride = settings.train_freq * max(1, _UPDATES_PER_CALL // settings.gradient_steps)
        self._unstored: list[Transitions] = []
        self._undrained: list[Transitions] = []
        self._loss = 0.0

    def begin(self, block: Block, draws: Sequence[Draws], scales: Sequence[Scales]) -> None:
        self._block, self._draws, self._scales = block, draws[0], scales[0]
        self._on_device = jax.device_put((self._draws, self._scales))

    def advance(self, step: int, queues: Sequence[Starts], pause: Callable[[], bool]) -> None:
        block, env, queue, used = self._block, self._env, queues[0], 0
        for index in range(step - block.first, block.last - block.first):
            if not self._steps_left:
                if used == len(queue.seed):
                    return
                self._start = queue.seed[used], queue.state[used]
                env.reset(_ONLY, take(queue, [used]))
                used += 1
            obs = env.observe(_ONLY)
            action = explore(self._learner, self._acting, obs, self._draws, self._scales, index)
            row = env.step(_ONLY, action)
            self._steps_left = 0 if row.terminated[0] or row.truncated[0] else env.steps_left[0]
            self._unstored.append(row)
            self._undrained.append(row)
            if (index + 1) % self._stride == 0 or block.first + index + 1 == block.last:
                self._learn(index)
            if not math.isfinite(self._loss) or pause():
                return

    def _learn(self, index: int) -> None:
        fresh, self._unstored = pack_rows(join(self._unstored)), []
        rows = np.zeros((min(self._stride, len(self._draws.forced)), fresh.shape[1]), np.float32)
        rows[: len(fresh)] = fresh
        self._acting = jax.tree.map(np.asarray, self._learning.state.net)
        self._loss = float(np.asarray(self._learning.loss))
        before = self._block.updates_before
        updates = before[index - index % self._stride], before[index + 1]
        counts = np.array([len(fresh), self._block.first + index + 1, *updates], np.int32)
        self._learning, self._ring = _store_and_learn(
            self._learner, self._replay, self._learning, self._ring, rows, counts, *self._on_device
        )

    def drain(self) -> list[Transitions]:
        rows, self._undrained = self._undrained, []
        return [join(rows)] if rows else []

    def needs_start(self, seed: int) -> bool:
        return not self._steps_left

    def loss(self, seed: int) -> float:
        return self._loss

    def memory(self, seed: int) -> Memory:
        learning = jax.tree.map(np.asarray, self._learning)
        return Memory(learning, self._acting, *self._start, np.int64(self._steps_left))


def host_driver(state: TrainState, replay: Replay, learning: Learning) -> HostDriver:
    """The driver of a run, with its simulator back in any episode that it left unfinished."""
    simulator, history, zero = state.simulator, state.history, np.zeros((), np.int64)
    fresh = Memory(learning, learning.state.net, zero, np.zeros(state.state_size), zero)
    memory, ring = state.restore(fresh, replay)
    simulator.meter = state.writer.step_counter.add
    env = GymVectorEnv(simulator, reads_state=True)
    if memory.steps_left and (obs := _restore_episode(state, memory)) is not None:
        env.obs[0], env.steps_left[0] = obs, memory.steps_left
    elif history.steps:
        memory = memory._replace(steps_left=zero)
        ring[(history.steps - 1) % len(ring), -1] = 1  # no n-step sum runs into the next episode
    simulator.steps = history.steps  # errors name the run's step
    return HostDriver(state.learner, replay, env, memory, ring)


def _restore_episode(state: TrainState, memory: Memory) -> Array:
    """The observation from which the last episode goes on, or None if a new one has to begin.

    Gymnasium's own simulators repeat it from its seed and actions, which restores even the state
    that no vector holds. Any other may be slow, so it takes no step: its declared state is set.
    """
    simulator, writer, episode = state.simulator, state.writer, state.history.episodes[-1]
    seed, run, snapshot = int(memory.start_seed), writer.run, state.snapshot
    if simulator.replayable and episode.length <= _LONGEST_REPEAT:
        logged, start = run.log(episode.first_step), memory.start_state if episode.chosen else None
        expected = iter(logged.next_obs)

        def strays(row: Transitions) -> bool:
            return not np.array_equal(row.next_obs[0], next(expected))

        seen = play(GymVectorEnv(simulator), seed, start, logged.action, strays).next_obs
        writer.count("repeated", len(seen), resets=1)
        return seen[-1] if np.array_equal(seen, logged.next_obs) else None
    if not snapshot.state.size:
        return None
    obs = simulator.reset(seed, snapshot.state, age=episode.length)
    writer.count("repeated", 0, resets=1)
    simulator.random_state = json.loads(snapshot.generator.tobytes())
    return obs if np.array_equal(obs, run.log(run.rows - 1).next_obs[0]) else None
