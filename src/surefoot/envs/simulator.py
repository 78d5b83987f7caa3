"""The adapter between any Gymnasium environment and Surefoot's flat arrays."""

import copy
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadNumber, SurefootError
from surefoot.core.protocols import FailureRule
from surefoot.core.spaces import Spaces
from surefoot.core.state_space import StateSpace
from surefoot.core.task_record import TaskRecord
from surefoot.envs import known
from surefoot.envs.ports import Port


class Outcome(NamedTuple):
    """The result of a step: of one simulator, or of several as arrays."""

    next_obs: Array
    reward: Array
    terminated: Array
    truncated: Array
    failed: Array


@dataclass(eq=False)
class Simulator:
    """An environment with its failure rule and state space. `open_simulator` makes one."""

    env: gym.Env
    spaces: Spaces
    record: TaskRecord
    failure: FailureRule | None
    state_space: StateSpace | None
    port: Port | None = None  # may stand in for `env`
    remake: Callable[[], gym.Env] | None = None  # given where further copies are known to be safe
    replayable: bool = False  # a seed, a start and the actions give the same episode, quickly
    owns_env: bool = False
    altered: bool = False  # its parameters were changed after it was made
    variant: tuple[str, ...] = ()  # arguments and wrappers, which tell tasks of one name apart
    cap_assumed: bool = False  # neither the user nor the environment gave a time limit
    meter: Callable[[int], None] | None = None  # told of steps as they are taken
    steps: int = field(default=0, init=False)
    resets: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self.base: Any = self.env.unwrapped
        self._warnings = _divergence_counters(self.base)
        self._rule_reads_obs = self.failure not in (None, known.terminated)

    def reset(self, seed: int, state: Array = None, age: int = 0) -> Array:
        """Begin an episode, at `state` if one is given. Returns the flat observation.

        `age` is how many steps of the episode already count against its cap.
        """
        self.resets += 1
        self._age = age
        result = self.env.reset(seed=int(seed)) if state is None else self._reset_at(seed, state)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise SurefootError(
                "The environment's `reset` must return (observation, info), as Gymnasium asks."
            )
        if self._warnings is not None:
            self._warnings[:] = 0
        return self._observe(result[0])

    def _reset_at(self, seed: int, state: Array) -> Any:
        assert self.state_space is not None
        with starting_at(self.env, self.state_space, state):
            return self.env.reset(seed=int(seed))

    def step(self, action: Array) -> Outcome:
        """Take one action, given as the environment takes it."""
        self.steps += 1
        self._age += 1
        if self.meter:
            self.meter(1)
        result = self.env.step(action)
        try:
            raw, reward, terminated, truncated, info = result
            reward, terminated = float(np.asarray(reward).item()), bool(terminated)
        except (TypeError, ValueError) as error:
            raise SurefootError(
                "The environment's `step` must return (observation, reward, terminated, truncated, "
                f"info), with one number as the reward. At step {self.steps} it did not: {error}."
            ) from error
        if self._warnings is not None and np.count_nonzero(self._warnings):
            # MuJoCo has silently replaced a diverged state with a healthy one.
            return Outcome(self._obs, 0.0, True, False, True)
        if not abs(reward) < 3e38:
            raise self._bad_number("reward", reward)
        previous = self._raw
        obs = self._observe(raw)
        failed = self.failure and self.failure(previous, action, reward, raw, terminated, info)
        if isinstance(failed, np.ndarray) and failed.size != 1:
            raise SurefootError(
                f"The failure rule returned {failed.size} values. It must return one: "
                "combine them with `.any()`."
            )
        truncated = bool(truncated) or self._age >= self.record.episode_cap
        return Outcome(obs, reward, terminated, truncated and not terminated, bool(failed))

    def state(self) -> Array:
        """The simulator's state; empty where it cannot be read."""
        if self.state_space is None:
            return np.empty(0)
        state = np.array(self.state_space.get(self.base), np.float64).ravel()
        if not math.isfinite(state.sum()):
            index = np.argmin(np.isfinite(state))
            raise self._bad_number(f"state[{index}]", state[index])
        return state

    @contextmanager
    def metered(self, meter: Callable[[int], None]) -> Iterator[None]:
        """Tell `meter` of every step that the simulator, its copies or its port take."""
        port = self.port

        def step(states: Array, actions: Array) -> Any:
            assert port is not None
            meter(len(states))
            return port.step(states, actions)

        self.meter, self.port = meter, port and port._replace(step=step)
        try:
            yield
        finally:
            self.meter, self.port = None, port

    def _observe(self, raw: Any) -> Array:
        try:
            rows, _ = self.spaces.flatten(raw)
        except SurefootError as error:
            error.add_note(f"The simulator returned it at step {self.steps}.")
            raise
        if len(rows) != 1:
            raise SurefootError(
                f"The environment returned {len(rows)} observations at once, at its step "
                f"{self.steps}. Make `observation_space` describe what it returns."
            )
        self._obs = obs = rows[0]
        if not math.isfinite(obs.sum()):
            index = np.argmin(np.isfinite(obs))
            raise self._bad_number(f"observation[{index}]", obs[index])
        # Some simulators reuse one array, which would make `obs` equal `next_obs` in the rule.
        self._raw = copy.deepcopy(raw) if self._rule_reads_obs else None
        return obs

    def _bad_number(self, name: str, value: float) -> BadNumber:
        return BadNumber(
            f"The simulator returned {name} = {value} at step {self.steps} "
            f"(step {self._age} of its episode). Fix the simulator, or have it end the episode "
            "before its numbers blow up."
        )

    def close(self) -> None:
        """Close the environment, unless the user made it."""
        if self.owns_env:
            self.env.close()


@contextmanager
def starting_at(env: gym.Env, space: StateSpace, state: Array) -> Iterator[None]:
    """Make resets of `env` end in `state`.

    The state is written beneath all wrappers, so that frame stacks and observation wrappers see
    the chosen start as if the simulator had drawn it.
    """
    base: Any = env.unwrapped
    own_reset, patched = base.reset, "reset" in vars(base)

    def reset(**options: Any) -> tuple[Any, dict[str, Any]]:
        _, info = own_reset(**options)
        obs = space.set(base, np.array(state))
        if obs is None:
            raise SurefootError(
                "The state space's `set` returned nothing. It must return the new observation."
            )
        return obs, info

    base.reset = reset
    try:
        yield
    finally:
        del base.reset
        if patched:
            base.reset = own_reset


def _divergence_counters(base: Any) -> Array:
    """A live view of MuJoCo's counts of bad positions, velocities and accelerations."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is None or not isinstance(getattr(base, "data", None), mujoco.MjData):
        return None
    kinds = mujoco.mjtWarning
    return base.data.warning.number[int(kinds.mjWARN_BADQPOS) : int(kinds.mjWARN_BADQACC) + 1]
