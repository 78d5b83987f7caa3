"""The compiled driver: a port's steps and the learner's updates in one XLA loop."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.precision import jit32
from surefoot.core.protocols import Learner
from surefoot.core.records import Starts, Transitions, take
from surefoot.core.spaces import Spaces
from surefoot.envs.ports import Port
from surefoot.envs.simulator import Simulator
from surefoot.learners.replay import Replay, Scales, pack
from surefoot.runs.odometer import Odometer
from surefoot.starts.selectors import QUEUE
from surefoot.training.driver import Learning, learn
from surefoot.training.plan import Block, Draws

_CALL_SECONDS = 0.4  # a call cannot be interrupted, so this bounds the wait for a commit


class Memory(NamedTuple):
    """One lane between calls."""

    learning: Learning
    state: Array
    steps_left: Array  # of the episode; 0 between episodes


class _Program(NamedTuple):
    learner: Learner
    replay: Replay
    port: Port
    spaces: Spaces
    fails: bool  # termination is failure
    batched: bool


class _Queue(NamedTuple):
    states: Array
    limits: Array
    count: Array


class _Carry(NamedTuple):
    memory: Memory
    ring: Array
    trace: Array  # each step's packed row, then its state, then whether it began an episode
    index: Array
    used: Array


def _run_lane(
    program: _Program,
    memory: Memory,
    ring: Array,
    lane: tuple[Draws, Scales, _Queue],
    span: tuple[Block, Array],
) -> tuple[Memory, Array, Array, Array]:
    learner, replay, port, spaces, fails, batched = program
    (draws, scales, queue), (block, step) = lane, span

    def goes_on(carry: _Carry) -> Array:
        memory = carry.memory
        able = (memory.steps_left > 0) | (carry.used < queue.count)
        able &= jnp.isfinite(memory.learning.loss)
        if batched:  # lanes that stopped apart would make `vmap` copy every ring at every step
            able = jax.lax.pmin(able.astype(jnp.int32), "lanes") > 0
        return able & (carry.index < block.last - block.first)

    def one_step(carry: _Carry) -> _Carry:
        (learning, state, steps_left), ring, trace, index, used = carry
        begins = steps_left == 0
        state = jnp.where(begins, queue.states[used], state)[None]
        steps_left = jnp.where(begins, queue.limits[used], steps_left) - 1
        obs = port.observe(state)
        explored = learner.explore(
            learning.state.net, scales.normaliser(obs), draws.action_noise[index]
        )
        action = jnp.where(draws.forced[index], draws.random_action[index], explored)
        next_state, reward, terminated = port.step(state, spaces.to_env(action))
        ended = terminated | (steps_left == 0)
        flags = terminated & fails, terminated, ended
        row = pack(obs, action, reward, port.observe(next_state), *flags)[0]
        traced = jnp.concatenate([row, state[0], begins[None]])
        trace = jax.lax.dynamic_update_index_in_dim(trace, traced, index, 0)
        now = block.first + index
        ring = jax.lax.dynamic_update_index_in_dim(ring, row, now & (len(ring) - 1), 0)
        updates = block.updates_before[index], block.updates_before[index + 1]
        learning = learn(learner, replay, learning, ring, now + 1, updates, draws, scales)
        memory = Memory(learning, next_state[0], jnp.where(ended[0], 0, steps_left))
        return _Carry(memory, ring, trace, index + 1, used + begins)

    trace = jnp.zeros((len(draws.forced), replay.width + len(memory.state) + 1))
    start = _Carry(memory, ring, trace, step - block.first, jnp.zeros((), jnp.int32))
    return jax.lax.while_loop(goes_on, one_step, start)[:4]


@partial(jit32, static_argnums=0, donate_argnums=2)
def _run(program: _Program, memory: Memory, ring: Array, lane: Any, span: Any) -> Any:
    run = partial(_run_lane, program, span=span)
    return (jax.vmap(run, axis_name="lanes") if program.batched else run)(memory, ring, lane)


class CompiledDriver:
    """Runs one seed, or many as one batched program."""

    def __init__(
        self,
        learner: Learner,
        replay: Replay,
        simulator: Simulator,
        memories: Sequence[Memory],
        rings: Sequence[Array],
        odometers: Sequence[Odometer],
    ) -> None:
        assert simulator.port is not None
        task = simulator.port, simulator.spaces, simulator.failure is not None
        self._program = _Program(learner, replay, *task, len(rings) > 1)
        self._cap = simulator.record.episode_cap
        self._odometers = odometers
        self._memory, self._ring = jax.device_put((self._stack(memories), self._stack(rings)))
        self._steps: list[Transitions] = []
        self._updates_per_call = 16

    @staticmethod
    def fresh_memory(learning: Learning, state_size: int) -> Memory:
        """The memory of a lane that has taken no step."""
        return Memory(learning, np.zeros(state_size, np.float32), np.zeros((), np.int32))

    def begin(self, block: Block, draws: Sequence[Draws], scales: Sequence[Scales]) -> None:
        self._block, self._draws, self._scales = block, self._stack(draws), self._stack(scales)

    def advance(self, step: int, queues: Sequence[Starts], pause: Callable[[], bool]) -> None:
        lane = self._draws, self._scales, self._stack([self._padded(queue) for queue in queues])
        first, last, before = self._block
        affordable = np.count_nonzero(before <= int(before[step - first]) + self._updates_per_call)
        span = Block(first, min(max(first + int(affordable) - 1, step + 1), last), before), step
        began = time.perf_counter()
        self._memory, self._ring, traces, reached = _run(
            self._program, self._memory, self._ring, lane, span
        )
        rows = slice(step - first, int(np.ravel(np.asarray(reached))[0]))
        if updates := int(before[rows.stop] - before[rows.start]):
            self._updates_per_call = int(updates * _CALL_SECONDS / (time.perf_counter() - began))
        lanes = np.asarray(traces).reshape(len(queues), *traces.shape[-2:])
        self._steps = [self._transitions(trace[rows]) for trace in lanes]
        for odometer in self._odometers:
            odometer.add(rows.stop - rows.start)

    def drain(self) -> list[Transitions]:
        steps, self._steps = self._steps, []
        return steps

    def needs_start(self, lane: int) -> bool:
        return bool(self._lane(self._memory.steps_left, lane) == 0)

    def loss(self, lane: int) -> float:
        return float(self._lane(self._memory.learning.loss, lane))

    def learning(self, lane: int) -> Learning:
        return self._lane(self._memory.learning, lane)

    def memory(self, lane: int) -> Memory:
        return self._lane(self._memory, lane)

    def _stack(self, lanes: Sequence[Any]) -> Any:
        return jax.tree.map(lambda *x: np.stack(x), *lanes) if self._program.batched else lanes[0]

    def _lane(self, tree: Any, lane: int) -> Any:
        pick = lane if self._program.batched else ...
        return jax.tree.map(lambda leaf: np.asarray(leaf)[pick], tree)

    def _padded(self, starts: Starts) -> _Queue:
        starts = take(starts, slice(QUEUE))
        count = len(starts.seed)
        states = np.zeros((QUEUE, len(self._program.port.reset_low)), np.float32)
        limits = np.zeros(QUEUE, np.int32)
        states[:count] = self._program.port.first_states(starts)
        limits[:count] = np.minimum(starts.cut, self._cap)
        return _Queue(states, limits, np.int32(count))

    def _transitions(self, trace: Array) -> Transitions:
        replay = self._program.replay
        rows, state = np.array(trace[:, : replay.width]), trace[:, replay.width : -1]
        obs, action, reward, next_obs, failed, terminated, ended = replay.unpack(rows)
        return Transitions(
            obs=obs,
            action=action,
            reward=reward,
            next_obs=next_obs,
            terminated=terminated > 0,
            truncated=ended > terminated,
            failed=failed > 0,
            origin=trace[:, -1].astype(np.int8),
            score=np.full(len(trace), np.nan, np.float32),
            state=state.astype(np.float64),
        )
