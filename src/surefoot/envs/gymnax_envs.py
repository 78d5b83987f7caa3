"""gymnax's environments: as a Gymnasium environment, and as a `JaxEnv` with the same episodes."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, States
from surefoot.core.errors import SurefootError
from surefoot.core.programs import jit32
from surefoot.core.protocols import FailureRule
from surefoot.core.records import Starts
from surefoot.core.spaces import Spaces
from surefoot.envs.identity.parameters import parameters

_ROWS = 32  # to a call from NumPy: one size compiles once, and rounds alike in any batch
_HALF = 1 << 16  # float32 holds a 32-bit integer exactly only as two halves


def is_gymnax(env: Any) -> bool:
    """Whether this is a gymnax environment, alone or paired with its parameters."""
    first = env[0] if isinstance(env, tuple | list) and len(env) == 2 else env
    methods = ("step_env", "reset_env")
    return not isinstance(first, type | gym.Env) and all(hasattr(first, m) for m in methods)


class GymnaxEnv(gym.Env):
    """One episode at a time. Its `carry` is the key, gymnax's state and the observation."""

    def __init__(self, env: Any, params: Any = None) -> None:
        self.params = self._given = env.default_params if params is None else params
        self._env, self.name = env, str(env.name)
        self._layers = list(_layers(env))
        limit = int(getattr(self.params, "max_steps_in_episode", 1))
        self.time_limit = limit if limit > 1 else None  # 1 is what gymnax's base class leaves
        self._reset = jit32(partial(_reset, env))
        self._step = jit32(partial(_step, _without_reset(env), bool(self.time_limit)))
        self.action_space = _space(env.action_space(self.params))
        action = copy.deepcopy(self.action_space).sample()
        with jax.enable_x64(False):  # a reset may write 0 where steps then put a float
            first = jax.eval_shape(self._reset, self.params, np.uint32(0))
            self.shapes = jax.eval_shape(self._step, self.params, first, action)[0]
        self.observation_space = _space(env.observation_space(self.params), self.shapes[2])
        fails = type(self._layers[-1]).__module__ == "gymnax.environments.classic_control.cartpole"
        self.failure_rule = getattr(env, "failure_rule", "terminated" if fails else None)

    def allow(self, steps: int) -> None:
        """Lengthen the time limit, in a copy of the parameters."""
        if self.time_limit and steps > self.time_limit:
            self.params = dataclasses.replace(self.params, max_steps_in_episode=steps)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        self.carry = self._reset(self.params, np.uint32(seed % 2**32))
        return jax.tree.map(np.array, self.carry[2]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.carry, *rest = self._step(self.params, self.carry, action)
        return jax.tree.map(np.array, (self.carry[2], *rest))

    def copy(self) -> "GymnaxEnv":
        """Another, which shares the compiled functions."""
        return copy.copy(self)

    def description(self) -> dict[str, Any]:
        """What tells this task from another: its classes, their attributes, and the parameters."""
        found: dict[str, Any] = {"class": [type(layer).__name__ for layer in self._layers]}
        for layer in self._layers:
            found |= parameters(layer)
        for path, leaf in jax.tree.leaves_with_path(self._given):
            found[f"params{jax.tree_util.keystr(path)}"] = np.asarray(leaf)
        return found

    def compiled(self, spaces: Spaces, rule: FailureRule | None) -> "Compiled | None":
        """The same dynamics as a `JaxEnv`, or None if the failure rule is not array code."""
        compiled = Compiled(self, spaces, rule)
        state = np.zeros((1, compiled.state_size), np.float32)
        action = spaces.to_env(np.zeros((1, spaces.action_width), np.float32))
        try:
            with jax.enable_x64(False):
                jax.eval_shape(compiled.advance, state, action)
        except Exception:  # the rule then runs in Python, where its own errors are explained
            return None
        return compiled


class Compiled:
    """A `JaxEnv` whose state is a `GymnaxEnv`'s carry and then the flat observation."""

    def __init__(self, env: GymnaxEnv, spaces: Spaces, rule: FailureRule | None) -> None:
        self._env, self._spaces, self._rule, self._params = env, spaces, rule, env.params
        self._shapes, self._tree = jax.tree.flatten(env.shapes)
        with jax.enable_x64(False):
            self._widths = [jax.eval_shape(_packed, leaf).size for leaf in self._shapes]
        self.state_size = sum(self._widths) + spaces.obs_size
        self._firsts, self._advances = _batched(self._first), _batched(self._advance)

    def first_states(self, starts: Starts) -> States:
        if not len(starts.seed):
            return np.empty((0, self.state_size))
        return self._firsts(starts.seed.astype(np.uint32))

    def observe(self, states: States) -> Array:
        return states[:, -self._spaces.obs_size :]

    def advance(self, states: States, actions: Array) -> tuple[States, Array, Array, Array, Array]:
        return self._advances(states, actions)

    def _first(self, seed: Array) -> Array:
        return self._pack(self._env._reset(self._params, seed))

    def _advance(self, state: Array, action: Array) -> tuple[Array, ...]:
        blocks = jnp.split(state, np.cumsum(self._widths))
        before = jax.tree.unflatten(self._tree, map(_unpacked, self._shapes, blocks))
        after, reward, terminated, truncated, info = self._env._step(self._params, before, action)
        step: Any = before[2], action, reward, after[2], terminated, info
        failed = jnp.asarray(self._rule(*step) if self._rule else False, bool)
        return self._pack(after), reward, terminated, truncated, failed.reshape(())

    def _pack(self, carry: Any) -> Array:
        leaves = zip(jax.tree.leaves(carry), self._shapes, strict=True)
        blocks = [_packed(jnp.broadcast_to(x, like.shape).astype(like.dtype)) for x, like in leaves]
        for part in self._spaces.observation:
            value = part.within(carry[2])
            blocks.append(jnp.ravel(value == jnp.arange(part.size) if part.categories else value))
        return jnp.concatenate(blocks, dtype=jnp.float32)


def _reset(env: Any, params: Any, seed: Array) -> Any:
    key, own = jax.random.split(jax.random.PRNGKey(seed))
    obs, state = env.reset(own, params)
    return key, state, obs


def _step(env: Any, limited: bool, params: Any, carry: Any, action: Array) -> tuple:
    """Before version 1.0, gymnax gives one flag for both ends of an episode, and five values."""
    key, own = jax.random.split(carry[0])
    obs, state, reward, *ends, info = env.step(own, carry[1], action, params)
    ended = terminated = jnp.any(jnp.stack([jnp.ravel(end) for end in ends]))
    if limited:  # the step has terminated if it would also end under a later limit
        later = dataclasses.replace(params, max_steps_in_episode=params.max_steps_in_episode + 1)
        terminated = jnp.any(env.step(own, carry[1], action, later)[3])
    reward = jnp.reshape(reward, ()).astype(jnp.float32)
    return (key, state, obs), reward, terminated, ended & ~terminated, info


def _layers(env: Any) -> Iterator[Any]:
    """gymnax's wrappers, outermost first, and then the environment."""
    yield env
    if "_env" in vars(env):
        yield from _layers(env._env)


def _without_reset(env: Any) -> Any:
    """A copy whose automatic reset leads to where the step led, beneath all wrappers."""
    twin = object.__new__(type(env))
    vars(twin).update(vars(env))
    if "_env" in vars(env):
        twin._env = _without_reset(env._env)
        return twin
    stepped: list[Any] = []

    def step_env(*arguments: Any, **named: Any) -> Any:
        stepped[:] = env.step_env(*arguments, **named)
        return tuple(stepped)

    twin.step_env, twin.reset_env = step_env, lambda *_, **__: tuple(stepped[:2])
    return twin


def _space(space: Any, seen: Any = None) -> gym.Space:
    """gymnax's space as Gymnasium's. Several declare another shape than that which is `seen`."""
    if isinstance(inner := getattr(space, "spaces", None), dict):
        return gym.spaces.Dict({key: _space(s, seen and seen[key]) for key, s in inner.items()})
    if inner is not None:
        return gym.spaces.Tuple([_space(s, seen and seen[i]) for i, s in enumerate(inner)])
    if hasattr(space, "n"):
        return gym.spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise SurefootError(
            f"The gymnax environment has a space of type {type(space).__name__}. "
            "Build its spaces from Box, Discrete, Dict and Tuple."
        )
    shape = np.empty(space.shape).shape if seen is None else seen.shape
    low, high = (
        np.resize(np.float32(bound if np.size(bound) in (1, math.prod(shape)) else none), shape)
        for bound, none in ((space.low, -np.inf), (space.high, np.inf))
    )
    return gym.spaces.Box(low, high, shape)


def _packed(leaf: Array) -> Array:
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    if leaf.dtype in (jnp.int32, jnp.uint32):
        leaf = jnp.stack(jnp.divmod(leaf, _HALF))
    return leaf.ravel().astype(jnp.float32)


def _unpacked(like: Any, block: Array) -> Array:
    if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
        data: Any = _unpacked(jax.eval_shape(jax.random.key_data, like), block)
        return jax.random.wrap_key_data(data)
    if like.dtype in (jnp.int32, jnp.uint32):
        high, low = block.astype(like.dtype).reshape(2, *like.shape)
        return high * _HALF + low
    return block.astype(like.dtype).reshape(like.shape)


def _batched(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` over rows: traced with its caller, or for NumPy's arrays compiled by itself."""
    traced = jax.vmap(function)
    compiled = jit32(traced)

    def call(*columns: Array) -> Any:
        if not isinstance(columns[0], np.ndarray):
            return traced(*columns)
        count = len(columns[0])
        rows = np.minimum(np.arange(count + -count % _ROWS), count - 1).reshape(-1, _ROWS)
        parts = [compiled(*(column[own] for column in columns)) for own in rows]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *parts)

    return call
