"""The adapter between any Gymnasium environment and Surefoot's flat arrays."""

import copy
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.conditions import Levels
from surefoot.core.discrete import MASKS
from surefoot.core.errors import BadNumber, SurefootError
from surefoot.core.protocols import FailureRule
from surefoot.core.records import TaskRecord
from surefoot.core.spaces import Spaces
from surefoot.core.state_space import StateSpace
from surefoot.envs import known, physics
from surefoot.envs.flags import fails, flag
from surefoot.envs.jax_envs import JaxEnv
from surefoot.envs.masks import find_mask, mask_method, present_mask
from surefoot.envs.placing import place, starting_at

if TYPE_CHECKING:
    from surefoot.envs.identity.excerpts import ExcerptKeeper
    from surefoot.envs.processes import Workers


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
    jax_env: JaxEnv | None = None  # may stand in for `env`
    remake: Callable[[], gym.Env] | None = None  # given where further copies are known to be safe
    reopen: "Callable[[], Simulator] | None" = None  # in another process, if the user asks
    n_envs: int = 1  # processes that may each hold a copy
    parameters: physics.Parameters | None = None
    perturb: Levels = field(default_factory=dict)  # what its rollouts run under
    deviations: Any = None  # the `Deviations` that are the units of those
    observation_names: Sequence[str] = ()  # as the user gave them
    action_names: Sequence[str] = ()
    replayable: bool = False  # a seed, a start and the actions give the same episode, quickly
    owns_env: bool = False
    altered: dict[str, Any] = field(default_factory=dict)  # what was changed after it was made
    variant: tuple[str, ...] = ()  # what tells tasks of one name apart
    differs: str | None = None  # how it differs from the run for which it was reopened
    cap_assumed: bool = False  # neither the user nor the environment gave a time limit
    meter: Callable[[int], None] = lambda steps: None  # told of steps as they are taken
    keeper: "ExcerptKeeper | None" = None
    checked: tuple[int, int] = (0, 0)  # the steps and resets that comparing it with a run took
    masks: bool = field(default=False, init=False)  # an `info` has held an action mask
    steps: int = field(default=0, init=False)
    resets: int = field(default=0, init=False)
    workers: "Workers | None" = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.base: Any = self.env.unwrapped
        self._varied: tuple[Callable[[], None], float, int] | None = None
        self._mask_method = mask_method(self.env)
        self._warnings = divergence_counters(self.base)
        self.used = getattr(self.base, "_np_random", None) is not None
        if inner := isinstance(self.failure, known.InnerRule):
            self.failure = known.InnerRule(self.env)  # each copy judges its own steps
        self._rule_reads_obs = not inner and self.failure not in (None, known.terminated)

    def reset(self, seed: int, state: Array = None, age: int = 0) -> Array:
        """Begin an episode, at `state` if one is given. Returns the flat observation.

        `age` is how many steps of the episode already count against its cap.
        """
        self.resets += 1
        self._age = age
        self.restore()
        space: Any = self.state_space
        masked = self.spaces.masked
        with nullcontext() if state is None else starting_at(self.env, space, state, masked):
            result = self.env.reset(seed=int(seed))
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise SurefootError(
                "The environment's `reset` must return (observation, info), as Gymnasium asks."
            )
        if self._warnings is not None:
            self._warnings[:] = 0
        self.masks |= any(name in result[1] for name in MASKS)
        self.first_obs, self._info = result  # as the environment gave them
        if self.keeper:
            self.keeper.begin(int(seed) if state is None else None)
        return self._observe(result[0])

    def step(self, action: Array) -> Outcome:
        """Take one action, given as the environment takes it.

        One that the mask forbids, such as a delayed one, gives way to the nearest that it allows.
        """
        if self.spaces.masked:
            allowed = self.spaces.permitted(self.spaces.from_env(action), self._mask)
            action = self.spaces.to_env(allowed)[0]
            action = action if action.shape else action.item()
        self.steps += 1
        self._age += 1
        self.meter(1)
        rule = self.failure
        with rule.listening() if isinstance(rule, known.InnerRule) else nullcontext():
            result = self.env.step(action)
        try:
            raw, reward, terminated, truncated, info = result
            reward, terminated = float(np.asarray(reward).item()), flag(terminated)
            truncated = flag(truncated)
        except (TypeError, ValueError) as error:
            raise SurefootError(
                "The environment's `step` must return (observation, reward, terminated, truncated, "
                "info), with one number as the reward. "
                f"At step {self.steps} it did not: {error}."
            ) from error
        if self._warnings is not None and np.count_nonzero(self._warnings):
            # MuJoCo has silently replaced a diverged state with a healthy one.
            return Outcome(self._obs, 0.0, True, False, True)
        if not abs(reward) < 3e38:
            raise self._bad_number("reward", reward)
        previous, self._info = self._raw, info
        obs = self._observe(raw, terminated or truncated)
        if self._age == 1 and isinstance(info, dict):
            self.masks |= any(name in info for name in MASKS)
        if self.keeper:
            self.keeper.add(action, obs, reward, terminated)
        failed = fails(rule, previous, action, reward, raw, terminated, info) if rule else False
        truncated = truncated or self._age >= self.record.episode_cap
        return Outcome(obs, reward, terminated, truncated and not terminated, failed)

    def state(self) -> Array:
        """The simulator's state; empty where it cannot be read."""
        if self.state_space is None:
            return np.empty(0)
        state = np.array(self.state_space.get(self.base), np.float64).ravel()
        if not math.isfinite(state.sum()):
            index = np.argmin(np.isfinite(state))
            raise self._bad_number(f"state[{index}]", state[index])
        return state

    def push(self, offset: Array) -> None:
        """Move the state in the middle of an episode."""
        assert self.state_space is not None
        self._leave_excerpt()
        state = self.state_space.displaced(self.state()[None], offset)[0]
        if self.spaces.masked:
            obs, self._info = place(self.base, self.state_space, state, self._info, True)
            self._read_mask(obs)
        else:
            self.state_space.set(self.base, state)

    def vary(self, level: float, seed: int) -> None:
        """Scale the parameters by up to 1 ± level, until the next reset."""
        assert self.parameters is not None
        self._leave_excerpt()
        undo = physics.vary(self.parameters, self.base, level, stream(seed, "physics"))
        self._varied = undo, level, seed

    def restore(self) -> None:
        """Put back any parameters that were scaled."""
        if varied := self._varied:
            self._varied = None
            varied[0]()

    @contextmanager
    def nominal(self) -> Iterator[None]:
        """Put them back for a moment."""
        varied = self._varied
        self.restore()
        yield
        if varied:
            self.vary(*varied[1:])

    def _leave_excerpt(self) -> None:
        if self.keeper:
            self.keeper.begin(None)

    @property
    def random_state(self) -> Any:
        """The state of the environment's `np_random`, which may be a legacy `RandomState`."""
        rng = self.base.np_random
        legacy = isinstance(rng, np.random.RandomState)
        return rng.get_state(legacy=False) if legacy else rng.bit_generator.state

    @random_state.setter
    def random_state(self, state: Any) -> None:
        if isinstance(rng := self.base.np_random, np.random.RandomState):
            rng.set_state(state)
        else:
            rng.bit_generator.state = state

    @contextmanager
    def metered(self, meter: Callable[[int], None]) -> Iterator[None]:
        """Tell `meter` of every step that the simulator, its copies or its JAX environment take."""
        earlier, self.meter = self.meter, meter
        try:
            yield
        finally:
            self.meter = earlier

    def given_mask(self, obs: Any) -> Any:
        """The present action mask as the environment gives it, or None."""
        return find_mask(obs, self._mask_method, self._info)

    def _read_mask(self, obs: Any, ended: bool = False) -> Array:
        self._mask = present_mask(self.spaces, partial(self.given_mask, obs), ended)
        return self._mask

    def _observe(self, raw: Any, ended: bool = False) -> Array:
        try:
            rows, _ = self.spaces.flatten(raw)
            if self.spaces.masked:
                rows[:, -self.spaces.mask_size :] = self._read_mask(raw, ended)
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

    def forget(self, what: Literal["failure", "state_space"]) -> None:
        """Go on without the failure rule, or without the state space."""
        setattr(self, what, None)
        self.record = replace(self.record, **{what: "none"})  # type: ignore[arg-type]

    def renew(self) -> None:
        """Go on with a new environment. The old one is closed first, in case only one may exist."""
        assert self.reopen is not None
        self.env.close()
        new = self.reopen()
        self.env, self.parameters = new.env, new.parameters
        self.failure = self.failure and new.failure
        self.state_space = self.state_space and new.state_space
        self.__post_init__()

    def close(self) -> None:
        """Close the environment and its copies. One that the user made is left as it was."""
        self.restore()
        if self.workers:
            self.workers.close()
        if self.owns_env:
            self.env.close()


def divergence_counters(base: Any) -> Array:
    """A live view of MuJoCo's counts of bad positions, velocities and accelerations."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is None or not isinstance(getattr(base, "data", None), mujoco.MjData):
        return None
    kinds = mujoco.mjtWarning
    return base.data.warning.number[int(kinds.mjWARN_BADQPOS) : int(kinds.mjWARN_BADQACC) + 1]
