"""The host driver: any Gymnasium environment, stepped from Python.

Actions come from NumPy. Updates run several to a call, on another thread, while the simulator
takes its next steps with the network of the call before.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerRow
from surefoot.core.networks import MLP
from surefoot.core.programs import jit32
from surefoot.core.protocols import Learner
from surefoot.core.records import Origin, Starts, Transitions, join, take
from surefoot.core.settings import LearnerSettings
from surefoot.data.replay import Replay, Scales, pack_rows
from surefoot.envs.copies import open_plant, perturbed_as_measured
from surefoot.envs.rollouts import play
from surefoot.envs.vector import GymVectorEnv, VectorEnv
from surefoot.training.driver import Learning, explore, learn
from surefoot.training.plan import Block, Draws
from surefoot.training.train_state import TrainState

_UPDATES_PER_CALL = 16
_LONGEST_REPEAT = 20_000  # steps of an episode that is restored by repeating it
_STALEST = 128  # steps of several copies between two calls, as far as the next line allows
_STRETCHES = 4, 16  # steps of each copy; a sum of rewards ends with its stretch


class Memory(NamedTuple):
    """The driver between steps, apart from the simulator itself."""

    learning: Learning
    acting: MLP
    start_seed: Array  # with the log, these three repeat the episode in progress
    start_state: Array
    steps_left: Array  # until the episode's cut; 0 between episodes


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


def _stride(settings: LearnerSettings, copies: int) -> int:
    """The steps between two calls."""
    if copies > 1:
        return copies * int(np.clip(_STALEST // copies, *_STRETCHES))
    return settings.train_freq * max(1, _UPDATES_PER_CALL // settings.gradient_steps)


class HostDriver:
    """Runs one seed on the real simulator, whose copies all step together."""

    def __init__(
        self, learner: Learner, replay: Replay, env: VectorEnv, memory: Memory, ring: Array
    ) -> None:
        self._learner, self._replay, self._env = learner, replay, env
        self._learning, self._ring = jax.device_put((memory.learning, ring))
        self._acting, self._start = memory.acting, (memory.start_seed, memory.start_state)
        self._all = np.arange(env.size)
        self._idle = self._all[:0] if memory.steps_left else self._all
        self._steps_left = int(memory.steps_left)  # of an only copy, until its cut
        self._stride = _stride(learner.settings, env.size)
        self._unfiled: list[Transitions] = []
        self._unstored: list[Array] = []
        self._undrained: list[Transitions] = []
        self._loss = 0.0

    def begin(self, block: Block, draws: Sequence[Draws], scales: Sequence[Scales]) -> None:
        self._block, self._draws, self._scales = block, draws[0], scales[0]
        self._on_device = jax.device_put((self._draws, self._scales))

    def advance(self, step: int, queues: Sequence[Starts], pause: Callable[[], bool]) -> None:
        block, env, queue, used = self._block, self._env, queues[0], 0
        for index in range(step - block.first, block.last - block.first, env.size):
            if len(idle := self._idle):
                if (used := used + len(idle)) > len(queue.seed):
                    return
                env.reset(idle, starts := take(queue, slice(used - len(idle), used)))
                self._start, self._steps_left = (starts.seed[0], starts.state[0]), starts.cut[0]
            rows = env.step(self._all, self._explore(env.observe(self._all), index))
            if len(idle):
                rows.score[idle] = starts.score
            self._idle = (rows.terminated | rows.truncated).nonzero()[0]
            self._steps_left -= 1
            self._unfiled.append(rows)
            if (done := index + env.size) % self._stride == 0 or block.first + done == block.last:
                self._learn(done)
            if not math.isfinite(self._loss) or pause():
                return

    def _explore(self, obs: Obs, index: int) -> Actions:
        act = partial(explore, self._learner, self._acting)
        if len(obs) == 1:
            return act(obs, self._draws, self._scales, index)
        each = (act(row[None], self._draws, self._scales, i) for i, row in enumerate(obs, index))
        return np.concatenate(list(each))

    def _file(self) -> None:
        """Put the latest steps in the order that the log and the ring share."""
        if self._unfiled:
            rows, self._unfiled = join(self._unfiled), []
            if several := self._env.size > 1:
                rows = by_copy(rows, self._env.size, last=self._idle)
            self._undrained.append(rows)
            self._unstored.append(pack_rows(rows, broken_off=several))

    def _learn(self, done: int) -> None:
        self._file()
        fresh, self._unstored = np.concatenate(self._unstored), []
        rows = np.zeros((min(self._stride, len(self._draws.forced)), fresh.shape[1]), np.float32)
        rows[: len(fresh)] = fresh
        earlier, before = self._learning, self._block.updates_before
        updates = before[done - 1 - (done - 1) % self._stride], before[done]
        counts = np.array([len(fresh), self._block.first + done, *updates], np.int32)
        self._learning, self._ring = _store_and_learn(
            self._learner, self._replay, self._learning, self._ring, rows, counts, *self._on_device
        )
        # Waiting only now leaves the other thread no gap between two calls.
        self._acting = jax.tree.map(np.asarray, earlier.state.net)
        self._loss = float(np.asarray(earlier.loss))

    def drain(self) -> list[Transitions]:
        self._file()
        rows, self._undrained = self._undrained, []
        return [join(rows)] if rows else []

    def needs_start(self, seed: int) -> int:
        return len(self._idle)

    def loss(self, seed: int) -> float:
        return self._loss

    def memory(self, seed: int) -> Memory:
        learning = jax.tree.map(np.asarray, self._learning)
        steps_left = np.int64(0 if len(self._idle) else self._steps_left)
        return Memory(learning, self._acting, *self._start, steps_left)


def by_copy(rows: Transitions, copies: int, last: PerRow) -> Transitions:
    """Steps that copies took together, as one stretch for each. The `last` copies come last."""
    rows.origin[:copies][rows.origin[:copies] == Origin.FOLLOWS] = Origin.RESUMES
    order = np.argsort(np.isin(np.arange(copies), last), kind="stable")
    return take(rows, (order[:, None] + np.arange(0, len(rows.obs), copies)).ravel())


@contextmanager
def host_driver(state: TrainState, replay: Replay, learning: Learning) -> Iterator[HostDriver]:
    """The driver of a run, with an only, unperturbed simulator back in its unfinished episode."""
    simulator, zero = state.simulator, np.zeros((), np.int64)
    fresh = Memory(learning, learning.state.net, zero, np.zeros(state.state_size), zero)
    memory, ring = state.restore(fresh, replay)
    history, levels = state.history, simulator.perturb
    simulator.meter = state.writer.step_counter.add
    with open_plant(simulator, simulator.n_envs, levels, reads_state=True) as plant:
        alone = isinstance(plant, GymVectorEnv) and plant.size == 1 and not levels
        if alone and memory.steps_left and (obs := _restore_episode(state, memory)) is not None:
            assert isinstance(plant, GymVectorEnv)
            plant.obs[0], plant.steps_left[0] = obs, memory.steps_left
        elif history.steps:
            memory = memory._replace(steps_left=zero)
            ring[(history.steps - 1) % len(ring), -1] = 1  # no sum runs into the next episode
        if state.plan.settings.imitation and state.plan.logged and not state.writer.manifest.resume:
            learning = _imitate(state, replay, learning, ring)
            memory = memory._replace(learning=learning, acting=learning.delivered)
        simulator.steps = history.steps  # errors name the run's step
        env = perturbed_as_measured(plant, simulator, state.plan.settings.noise_units)
        yield HostDriver(state.learner, replay, env, memory, ring)


def _imitate(state: TrainState, replay: Replay, learning: Learning, ring: Array) -> Learning:
    """The learner, once it has copied the logged actions and learned their values."""
    rows = np.zeros(
        (_stride(state.plan.settings, state.simulator.n_envs), replay.width), np.float32
    )
    on_device = jax.device_put(ring.copy())
    scales = state.scales
    for updates, draws in state.plan.first_draws():
        counts = np.array([0, 0, 0, updates], np.int32)
        learning, on_device = _store_and_learn(
            state.learner, replay, learning, on_device, rows, counts, draws, scales
        )
    return jax.device_get(learning)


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
