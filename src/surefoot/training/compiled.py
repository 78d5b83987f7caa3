"""The compiled driver: a JAX environment's steps and the learner's updates in one XLA loop."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.programs import jit32
from surefoot.core.protocols import Learner
from surefoot.core.pytrees import stacked
from surefoot.core.records import Starts, Transitions, take, transitions
from surefoot.core.spaces import Spaces
from surefoot.data.replay import Replay, Scales, pack
from surefoot.envs.jax_envs import JaxEnv
from surefoot.starts.selectors import QUEUE
from surefoot.training.driver import Learning, explore, learn
from surefoot.training.plan import Block, Draws
from surefoot.training.train_state import TrainState

_CALL_SECONDS = 0.4  # a call cannot be interrupted, so this bounds the wait for a commit


class Memory(NamedTuple):
    """One seed between calls."""

    learning: Learning
    state: Array
    steps_left: Array  # of the episode; 0 between episodes


class _Program(NamedTuple):
    learner: Learner
    replay: Replay
    jax_env: JaxEnv
    spaces: Spaces
    fails: bool  # the task has a failure rule
    batched: bool


class _Queue(NamedTuple):
    states: Array
    limits: Array
    length: Array


class _Carry(NamedTuple):
    memory: Memory
    ring: jax.Array
    trace: Array  # each step's packed row, then its state, then whether it began an episode
    position: Array
    used: Array


def _run_seed(
    program: _Program,
    memory: Memory,
    ring: jax.Array,
    inputs: tuple[Draws, Scales, _Queue],
    span: tuple[Block, Array],
) -> tuple[Memory, Array, Array, Array]:
    learner, replay, jax_env, spaces, fails, batched = program
    (draws, scales, queue), (block, step) = inputs, span

    def goes_on(carry: _Carry) -> Array:
        memory = carry.memory
        able = (memory.steps_left > 0) | (carry.used < queue.length)
        able &= jnp.isfinite(memory.learning.loss)
        if batched:  # seeds that stopped apart would make `vmap` copy every ring at every step
            able = jax.lax.pmin(able.astype(jnp.int32), "seeds") > 0
        return able & (carry.position < block.last - block.first)

    def one_step(carry: _Carry) -> _Carry:
        (learning, state, steps_left), ring, trace, index, used = carry
        begins = steps_left == 0
        state = jnp.where(begins, queue.states[used], state)[None]
        steps_left = jnp.where(begins, queue.limits[used], steps_left) - 1
        obs = jax_env.observe(state)
        action = explore(learner, learning.state.net, obs, draws, scales, index)
        next_state, reward, terminated, cut, failed = jax_env.advance(state, spaces.to_env(action))
        ended = terminated | cut | (steps_left == 0)
        flags = failed & fails, terminated, ended
        row = pack(obs, action, reward, jax_env.observe(next_state), *flags)[0]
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
def _run(program: _Program, memory: Memory, ring: jax.Array, inputs: Any, span: Any) -> Any:
    run = partial(_run_seed, program, span=span)
    return (jax.vmap(run, axis_name="seeds") if program.batched else run)(memory, ring, inputs)


class CompiledDriver:
    """Runs one seed, or many as one batched program."""

    def __init__(
        self, states: Sequence[TrainState], replay: Replay, learnings: Sequence[Learning]
    ) -> None:
        lead, simulator = states[0], states[0].simulator
        assert simulator.jax_env is not None
        task = simulator.jax_env, simulator.spaces, simulator.failure is not None
        self._program = _Program(lead.learner, replay, *task, len(states) > 1)
        self._cap = simulator.record.episode_cap
        self._counters = [state.writer.step_counter for state in states]
        between_episodes = np.zeros(lead.state_size, np.float32), np.zeros((), np.int32)
        restored = [
            state.restore(Memory(learning, *between_episodes), replay)
            for state, learning in zip(states, learnings, strict=True)
        ]
        self._memory, self._ring = jax.device_put(self._stack(restored))
        self._steps: list[Transitions] = []
        self._updates_per_call = 16

    def begin(self, block: Block, draws: Sequence[Draws], scales: Sequence[Scales]) -> None:
        self._block, self._draws, self._scales = block, self._stack(draws), self._stack(scales)

    def advance(self, step: int, queues: Sequence[Starts], pause: Callable[[], bool]) -> None:
        inputs = self._draws, self._scales, self._stack([self._padded(queue) for queue in queues])
        first, last, before = self._block
        affordable = np.count_nonzero(before <= int(before[step - first]) + self._updates_per_call)
        span = Block(first, min(max(first + int(affordable) - 1, step + 1), last), before), step
        began = time.perf_counter()
        self._memory, self._ring, traces, reached = _run(
            self._program, self._memory, self._ring, inputs, span
        )
        rows = slice(step - first, int(np.ravel(np.asarray(reached))[0]))
        if updates := int(before[rows.stop] - before[rows.start]):
            self._updates_per_call = int(updates * _CALL_SECONDS / (time.perf_counter() - began))
        seeds = np.asarray(traces).reshape(len(queues), *traces.shape[-2:])
        self._steps = [self._transitions(trace[rows]) for trace in seeds]
        for counter in self._counters:
            counter.add(rows.stop - rows.start)

    def drain(self) -> list[Transitions]:
        steps, self._steps = self._steps, []
        return steps

    def needs_start(self, seed: int) -> bool:
        return bool(self._of_seed(self._memory.steps_left, seed) == 0)

    def loss(self, seed: int) -> float:
        return float(self._of_seed(self._memory.learning.loss, seed))

    def memory(self, seed: int) -> Memory:
        return self._of_seed(self._memory, seed)

    def _stack(self, seeds: Sequence[Any]) -> Any:
        return stacked(seeds) if self._program.batched else seeds[0]

    def _of_seed(self, tree: Any, seed: int) -> Any:
        pick = seed if self._program.batched else ...
        return jax.tree.map(lambda leaf: np.asarray(leaf)[pick], tree)

    def _padded(self, starts: Starts) -> _Queue:
        starts = take(starts, slice(QUEUE))
        count = len(starts.seed)
        states = np.zeros((QUEUE, self._program.jax_env.state_size), np.float32)
        limits = np.zeros(QUEUE, np.int32)
        states[:count] = self._program.jax_env.first_states(starts)
        limits[:count] = np.minimum(starts.cut, self._cap)
        return _Queue(states, limits, np.int32(count))

    def _transitions(self, trace: Array) -> Transitions:
        replay = self._program.replay
        rows, state, began = (
            np.array(trace[:, : replay.width]),
            trace[:, replay.width : -1],
            trace[:, -1],
        )
        obs, action, reward, next_obs, failed, terminated, ended = replay.unpack(rows)
        return transitions(obs, action, reward, next_obs, terminated, ended, failed, began, state)
