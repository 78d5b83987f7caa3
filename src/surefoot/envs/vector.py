"""The batched environment interface, and the simulators that follow it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Protocol

import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerRow, States
from surefoot.core.records import Origin, Starts, Transitions, transitions
from surefoot.core.spaces import Spaces
from surefoot.envs.simulator import Outcome, Simulator
from surefoot.envs.vectorised.stepping import VectorSimulator, step_together


class VectorEnv(Protocol):
    """`size` copies of an environment, each in an episode of its own. None resets by itself."""

    size: int
    spaces: Spaces

    def reset(self, envs: PerRow, starts: Starts) -> None:
        """Begin episodes in the copies with these indices."""
        ...

    def observe(self, envs: PerRow) -> Obs:
        """What a policy sees of some copies, before their next step."""
        ...

    def step(self, envs: PerRow, actions: Actions) -> Transitions:
        """Step some copies. An episode is truncated at its start's cut, or at the task's cap."""
        ...


class Plant(VectorEnv, Protocol):
    """Simulators themselves, whose state and parameters a perturbation can reach."""

    def push(self, envs: PerRow, offsets: States) -> None:
        """Move some copies' states, along the coordinates that the state space lets a push move."""
        ...

    def vary(self, envs: PerRow, levels: PerRow, seeds: PerRow) -> None:
        """Scale some copies' parameters until their next reset."""
        ...


class Wrapper:
    """Passes each call on to `env`. A perturbation overrides those that it changes."""

    def __init__(self, env: VectorEnv) -> None:
        self.env, self.size, self.spaces = env, env.size, env.spaces

    def reset(self, envs: PerRow, starts: Starts) -> None:
        self.env.reset(envs, starts)

    def observe(self, envs: PerRow) -> Obs:
        return self.env.observe(envs)

    def step(self, envs: PerRow, actions: Actions) -> Transitions:
        return self.env.step(envs, actions)


class Copies(ABC):
    """A `VectorEnv` that tracks its episodes, and leaves only the dynamics to a subclass."""

    def __init__(self, spaces: Spaces, size: int, episode_cap: int) -> None:
        self.spaces, self.size, self._cap = spaces, size, episode_cap
        self.obs = np.zeros((size, spaces.obs_size), np.float32)
        self.steps_left = np.zeros(size, int)
        self._origin = np.zeros(size, np.int8)

    @abstractmethod
    def _begin(self, envs: PerRow, starts: Starts) -> Obs: ...

    @abstractmethod
    def _advance(self, envs: PerRow, actions: Actions) -> tuple[Outcome, States]:
        """The steps' outcomes, and the states before them or None."""

    def reset(self, envs: PerRow, starts: Starts) -> None:
        self.obs[envs] = self._begin(envs, starts)
        self.steps_left[envs] = np.minimum(starts.cut, self._cap)
        self._origin[envs] = np.where(starts.chosen, Origin.CHOSEN, Origin.OWN)

    def observe(self, envs: PerRow) -> Obs:
        return self.obs[envs]

    def step(self, envs: PerRow, actions: Actions) -> Transitions:
        (next_obs, reward, terminated, truncated, failed), states = self._advance(envs, actions)
        self.steps_left[envs] = left = self.steps_left[envs] - 1
        flags = terminated, truncated | (left == 0), failed, self._origin[envs]
        rows = transitions(self.obs[envs], actions, reward, next_obs, *flags, states)
        self.obs[envs], self._origin[envs] = next_obs, Origin.FOLLOWS
        return rows


class JaxVectorEnv(Copies):
    """A task's JAX environment, run by NumPy in double precision like Gymnasium's own."""

    def __init__(self, simulator: Simulator, size: int) -> None:
        assert simulator.jax_env is not None
        super().__init__(simulator.spaces, size, simulator.record.episode_cap)
        self._simulator, self._env = simulator, simulator.jax_env
        self._states = np.zeros((size, self._env.state_size))

    def _begin(self, envs: PerRow, starts: Starts) -> Obs:
        self._states[envs] = self._env.first_states(starts)
        return self._env.observe(self._states[envs])

    def _advance(self, envs: PerRow, actions: Actions) -> tuple[Outcome, States]:
        self._simulator.meter(len(envs))
        before = self._states[envs]
        after, *outcome, failed = self._env.advance(before, self.spaces.to_env(actions))
        self._states[envs] = after
        failed = failed & (self._simulator.failure is not None)
        return Outcome._make((self._env.observe(after), *outcome, failed)), before

    def push(self, envs: PerRow, offsets: States) -> None:
        assert self._simulator.state_space is not None
        self._states[envs] = self._simulator.state_space.displaced(self._states[envs], offsets)

    def vary(self, envs: PerRow, levels: PerRow, seeds: PerRow) -> None:
        raise TypeError("A JAX environment stands in only for the unmodified simulator.")


class GymVectorEnv(Copies):
    """Gymnasium simulators of one task. States are read on request, as that takes time."""

    def __init__(self, *simulators: Simulator, reads_state: bool = False) -> None:
        super().__init__(simulators[0].spaces, len(simulators), simulators[0].record.episode_cap)
        self._simulators, self._reads_state = simulators, reads_state

    def to_env(self, actions: Actions) -> Array:
        """Actions as the simulators take them."""
        return self.spaces.to_env(actions)

    def _begin(self, envs: PerRow, starts: Starts) -> Obs:
        rows = zip(envs, starts.seed, starts.state, starts.chosen, strict=True)
        return [
            self._simulators[i].reset(seed, s if chosen else None) for i, seed, s, chosen in rows
        ]

    def _advance(self, envs: PerRow, actions: Actions) -> tuple[Outcome, States]:
        if together := isinstance(self._simulators[0], VectorSimulator):
            actions = self.spaces.permitted(actions, self.obs[envs])
        simulators, taken = [self._simulators[i] for i in envs.tolist()], self.to_env(actions)
        states = [simulator.state() for simulator in simulators] if self._reads_state else None
        plain = self.spaces.discrete and not self.spaces.action.nvec
        pairs = [*zip(simulators, taken.tolist() if plain else taken, strict=True)]
        if together:
            step_together(pairs)
        outcomes = [simulator.step(action) for simulator, action in pairs]
        return Outcome(*map(np.array, zip(*outcomes, strict=True))), states

    def push(self, envs: PerRow, offsets: States) -> None:
        for index, offset in zip(envs.tolist(), offsets, strict=True):
            self._simulators[index].push(offset)

    def vary(self, envs: PerRow, levels: PerRow, seeds: PerRow) -> None:
        for index, level, seed in zip(envs.tolist(), levels.tolist(), seeds.tolist(), strict=True):
            self._simulators[index].vary(level, seed)


@contextmanager
def local_copies(simulator: Simulator, size: int, reads_state: bool) -> Iterator[GymVectorEnv]:
    """The simulator and further copies of it in this process. It is left with nominal physics."""
    with ExitStack() as stack:
        stack.callback(simulator.restore)
        copies = [simulator]
        if isinstance(simulator, VectorSimulator):
            copies += simulator.other_copies()[: size - 1]
            for other in copies[1:]:
                stack.callback(other.restore)
        while simulator.remake and len(copies) < size:
            copies.append(stack.enter_context(closing(replace(simulator, env=simulator.remake()))))
        yield GymVectorEnv(*copies, reads_state=reads_state)
