"""Stepping the copies of a vector environment, with its automatic resets kept out of sight."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from surefoot.core.errors import SurefootError
from surefoot.envs.inspection import wrappers
from surefoot.envs.known import InnerRule
from surefoot.envs.patching import patched
from surefoot.envs.simulator import Simulator


class Batch:
    """A vector environment's copies, which can be reset one by one but only step together.

    A copy that is left out of a step repeats another's action, and its episode is then over.
    """

    def __init__(self, env: gym.vector.VectorEnv) -> None:
        self.env, self.base = env, env.unwrapped
        stated = self.base.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(self.base, "autoreset_mode", stated))
        self._own = isinstance(self.base, SyncVectorEnv | AsyncVectorEnv)
        # Without shared memory, a worker resets by itself even after a reset that was asked for.
        self._sticky = self.mode == AutoresetMode.NEXT_STEP and not getattr(
            self.base, "shared_memory", True
        )
        separate = (self._own and not self._sticky) or self.mode == AutoresetMode.DISABLED
        self.size = env.num_envs if separate else 1  # else any reset ends every copy's episode
        self.results: dict[int, tuple] = {}  # of the last step, until each copy takes its own
        self.inner: dict[int, tuple] = {}  # the same, beneath the vector wrappers
        self.idle_steps = 0  # of copies that were left out
        self._ended = np.zeros(env.num_envs, bool)
        self._running: set[int] = set()
        self._begun = False

    def reset(self, index: int, seed: int | None) -> tuple[Any, dict[str, Any]]:
        """Begin an episode in one copy."""
        if not self._begun:  # the user may have left it in any state
            self.env.reset(seed=seed)
            self._begun, self._ended[0] = True, self._sticky
        while self._sticky and self._ended[0]:
            self.step({0: _some_action(self.env)}, idly=True)
        obs, info = self._reset(np.arange(self.env.num_envs) == index, seed)
        self._running.add(index)
        return _row(self.env, obs, index), _entries(info, index)

    def step(self, actions: dict[int, Any], idly: bool = False) -> None:
        """Step every copy, and keep the results of those that were given an action."""
        if not (idly or self._running >= actions.keys()):
            raise RuntimeError("A copy that was left out of a step must be reset before its next.")
        self._running, env = set(actions), self.env
        if self.mode == AutoresetMode.DISABLED and self._ended.any():
            self._reset(self._ended.copy(), None)
        other, space = next(iter(actions.values())), env.single_action_space
        each = [actions.get(index, other) for index in range(env.num_envs)]
        own_step, heard = self.base.step, []

        def step(batch: Any) -> Any:
            result = own_step(batch)
            heard.append({index: self._split(self.base, result, index) for index in actions})
            return result

        with ExitStack() as stack:
            stack.enter_context(patched(self.base, "step", step))
            if isinstance(self.base, SyncVectorEnv) and self.mode == AutoresetMode.SAME_STEP:
                # A failure rule may read the copy, which must not have been reset by then.
                stack.enter_context(patched(self.base, "autoreset_mode", AutoresetMode.NEXT_STEP))
            empty: Any = create_empty_array(space, env.num_envs)
            result = env.step(concatenate(space, each, empty))
        # A copy whose episode had ended was reset instead, unless its worker had done that.
        restarted = self.mode == AutoresetMode.NEXT_STEP or isinstance(self.base, SyncVectorEnv)
        stepped = env.num_envs - restarted * int(self._ended.sum())
        self.idle_steps += stepped - len(actions) * (not idly)
        self._ended = np.logical_or(result[2], result[3])
        self.results = {} if idly else {i: self._split(env, result, i) for i in actions}
        self.inner = heard[-1]

    def _reset(self, mask: Any, seed: int | None) -> tuple[Any, Any]:
        if self.size == 1:
            self._ended[:] = False
            return self.env.reset(seed=seed)
        self._ended[mask] = False
        seeds: Any = [seed] * len(mask) if self._own else seed
        return self.env.reset(seed=seeds, options={"reset_mask": mask})

    def _split(self, env: Any, result: tuple, index: int) -> tuple:
        """One copy's step, with the observation that it led to and not the next episode's."""
        obs, reward, terminated, truncated, infos = result
        obs, info = _row(env, obs, index), _entries(infos, index)
        if (terminated[index] or truncated[index]) and "final_obs" in info:
            obs, info = info["final_obs"], info.get("final_info", {})
        return obs, reward[index], terminated[index], truncated[index], info


def _row(env: Any, obs: Any, index: int) -> Any:
    if isinstance(obs, np.ndarray):
        return obs[index]
    return list(iterate(env.observation_space, obs))[index]


def _entries(infos: Any, index: int) -> dict[str, Any]:
    """One copy's `info`. Beside each entry, another marks the copies that gave it."""
    if isinstance(infos, list):  # DictInfoToList
        return infos[index]
    return {
        key: _entries(value, index) if isinstance(value, dict) else _item(value, index)
        for key, value in infos.items()
        if not (str(key).startswith("_") and key[1:] in infos)
        and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }


def _item(value: Any, index: int) -> Any:
    return value[index] if isinstance(value, list) or np.ndim(value) else value


def _some_action(env: Any) -> Any:
    return next(iterate(env.action_space, env.action_space.sample()))


class VectorCopy(gym.Wrapper):
    """One copy of a `Batch`. `env` is that copy or its stand-in, and is there to be inspected."""

    def __init__(self, env: gym.Env, batch: Batch, index: int) -> None:
        super().__init__(env)
        self.batch, self.index = batch, index
        self.observation_space = batch.env.single_observation_space
        self.action_space = batch.env.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.batch.reset(self.index, seed)

    def step(self, action: Any) -> Any:
        if self.index not in self.batch.results:
            self.batch.step({self.index: action})
        if not isinstance(self.batch.base, SyncVectorEnv):
            self.unwrapped.step(action)  # a stand-in repeats the step, for a built-in rule to hear
        return self.batch.results.pop(self.index)

    def close(self) -> None:
        self.batch.env.close()


@dataclass(eq=False, kw_only=True)
class VectorSimulator(Simulator):
    """The first copy of a vector environment, which knows the others."""

    vector: gym.vector.VectorEnv
    others: Sequence[Simulator]

    @property  # type: ignore[misc]
    def n_envs(self) -> int:
        """The vector environment's own number of copies."""
        return len(self.others) + 1

    @n_envs.setter
    def n_envs(self, count: int) -> None:
        if hasattr(self, "others") and count not in (1, self.n_envs):
            raise SurefootError(
                f"The vector environment has {self.n_envs} copies, so `n_envs` cannot be {count}. "
                "Leave it out, or pass a function that makes one copy."
            )

    def other_copies(self) -> list[Simulator]:
        """The others, set to all that this one has been set to since they were opened."""
        return [
            replace(
                other,
                spaces=self.spaces,
                record=self.record,
                failure=self.failure and other.failure,
                state_space=self.state_space and other.state_space,
                meter=lambda steps: self.meter(steps),
            )
            for other in self.others
        ]

    def close(self) -> None:
        """Close the vector environment only if a factory made it for us."""
        self.restore()
        if self.owns_env:
            self.vector.close()


def step_together(pairs: Sequence[tuple[Simulator, Any]]) -> None:
    """Take the one step of a vector environment, whose results each simulator then collects."""
    actions, batch = {}, None
    with ExitStack() as stack:
        for simulator, action in pairs:
            for layer in wrappers(simulator.env):
                if isinstance(layer, VectorCopy):
                    batch, actions[layer.index] = layer.batch, action
            if isinstance(simulator.failure, InnerRule):
                stack.enter_context(simulator.failure.listening())
        if batch:
            batch.step(actions)


def drain_idle_steps(simulator: Simulator) -> int:
    """The steps that a vector environment's copies took with no episode, since the last call."""
    for layer in wrappers(simulator.env):
        if isinstance(layer, VectorCopy):
            steps, layer.batch.idle_steps = layer.batch.idle_steps, 0
            return steps
    return 0
