"""Finding the attributes that carry a simulator's state, where none is declared.

Whatever changes in use is a candidate. Those are kept without which a replay goes another way.
"""

import copy
import inspect
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.attributes import numbers, read
from surefoot.core.state_space import StateSpace
from surefoot.envs import mujoco_state
from surefoot.envs.restoring import AHEAD, check_observation, close, goes_on, moment
from surefoot.envs.simulator import Simulator

_DEEPEST = 6
_MOST_VISITED = 20_000  # attributes, of which a model's tables and logs can hold many
_LARGEST = 1000  # numbers in one attribute
_ALIASES = 32  # paths to one object that are examined; a constant such as None has thousands
_LENGTHS = (7, 14, 25)  # of the episodes whose last steps are replayed
_MOST_STEPS = 600
_MOST_NAMED = 6
_NOT_STATE = (gym.Space, gym.envs.registration.EnvSpec, gym.Wrapper, type, np.ndarray)
_Values = dict[str, Any]


def discover(simulator: Simulator, steps: int) -> tuple[bool, str]:
    """Whether a whole declaration was found within so many steps, and what to tell the user."""
    search = _Search(simulator, min(steps - AHEAD, _MOST_STEPS))
    for same_seed, observed in product((False, True), (True, False)):
        if search.replays(search.candidates, same_seed, observed):
            paths = search.fewest(same_seed, observed)
            break
    else:
        paths = []
    if not paths:
        return False, (
            f"No attributes were found that restore it: {len(search.candidates)} change in use. "
            "The state may lie in compiled code, a wrapper or another process, or change its size. "
            "Declare a `StateSpace` with a `get` and a `set` of your own."
        )
    arguments, remarks = [f'"{path}"' for path in paths], ""
    if speeds := mujoco_state.velocities(simulator.base):
        arguments.append(f"velocities={speeds}")
    if not (seen := _observes(simulator, paths)):
        arguments.append("observation=...")
        remarks += " In place of the dots, put a function from the environment to its observation."
    if same_seed:
        remarks += " The reset decides more than these hold, which a chosen start leaves to it."
    if search.cut_short:
        remarks += " The steps ran out, so some of them may not be needed."
    if rest := [path for path in search.candidates if path not in paths]:
        listed = ", ".join(rest[:_MOST_NAMED]) + ", ..." * (len(rest) > _MOST_NAMED)
        remarks += f" Others change too, but no replay needed them: {listed}."
    return seen, (
        f"These attributes restored {len(search.moments)} states from mid-episode.{remarks} "
        f"Declare:\nstate_space=surefoot.StateSpace.of({', '.join(arguments)})"
    )


class _Search:
    def __init__(self, simulator: Simulator, steps: int) -> None:
        self._simulator, self._last_step, self.cut_short = simulator, simulator.steps + steps, False
        self._base, self._own = simulator.base, mujoco_state.paths(simulator.base)
        self._any_obs = copy.deepcopy(self._base.observation_space).sample()
        self._aliases: dict[str, list[set[str]]] = defaultdict(list)
        first, longest = self._after_reset(0), max(steps // 8, 2)
        found = (
            moment(simulator, *at, self._read) for at in enumerate(np.minimum(_LENGTHS, longest))
        )
        self.moments = [one for one in found if one]
        others = [self._after_reset(len(_LENGTHS)), *(one.kept for one in self.moments)]
        again = self._after_reset(0)

        def carries(path: str) -> bool:
            then, *later = (numbers(v.get(path, np.nan)) for v in (first, again, *others))
            steady = all(now.shape == then.shape and np.isfinite(now).all() for now in later)
            # What a reset does not put back, such as a count of episodes, is never written to.
            return steady and (later[0] == then).all() and any((now != then).any() for now in later)

        self.candidates = self._own + [
            p for p in first if p not in self._own and carries(p) and not self._points(p)
        ]

    def replays(self, paths: Sequence[str], same_seed: bool, observed: bool) -> bool:
        """Whether these attributes restore every moment, and if `observed` its observation too."""
        simulator = self._simulator
        if simulator.steps + AHEAD * len(self.moments) > self._last_step:
            self.cut_short = True
            return False
        reader = None if observed else lambda _: self._any_obs
        with suppress(Exception):  # a part of a state may be one that the simulator cannot be in
            for one in self.moments:
                seed = one.seed + (0 if same_seed else len(_LENGTHS))
                state = numbers([one.kept[path] for path in paths])
                simulator.state_space = StateSpace.of(*paths, observation=reader)
                try:
                    obs = simulator.reset(seed, state)
                finally:
                    simulator.state_space = None
                if observed and not (self._own or close(obs, one.rows.obs[0]).all()):
                    return False
                if not goes_on(simulator, one):
                    return False
            return bool(self.moments)
        return False

    def fewest(self, same_seed: bool, observed: bool) -> list[str]:
        """Leave out ever smaller groups, the most deeply nested first."""
        kept = self.candidates
        groups = [kept[len(self._own) :]]
        while groups:
            group = groups.pop()
            rest = [path for path in kept if path not in group]
            if group and self.replays(rest, same_seed, observed):
                kept = rest
            elif len(group) > 1:
                groups += group[: len(group) // 2], group[len(group) // 2 :]
        return kept

    def _after_reset(self, seed: int) -> _Values:
        self._simulator.reset(seed)
        return self._read()

    def _read(self) -> _Values:
        values, aliases = _walk(self._base)
        for path, others in aliases.items():
            self._aliases[path].append(others)
        further = mujoco_state.paths(self._base, further=True)
        named = {p: numbers(read(self._base, p)) for p in (*self._own, *further)}
        return values | named

    def _points(self, path: str) -> bool:
        """Whether it leads through an entry of some table, now one and now another.

        Writing there, as to the position of a car's lane, would damage the table.
        """
        ends = (index for index, letter in enumerate(path) if letter == ".")
        histories = (self._aliases.get(path[:end], [set()]) for end in ends)
        return any(all(others) and not set.intersection(*others) for others in histories)


def _observes(simulator: Simulator, paths: Sequence[str]) -> bool:
    """Whether the observation that is inferred is right, up to the sensors' noise."""
    probe = replace(simulator, state_space=StateSpace.of(*paths))
    try:
        check_observation(probe)
    except Exception:
        return False
    finally:
        simulator.steps += probe.steps
        simulator.resets += probe.resets
    return True


def _walk(base: Any) -> tuple[_Values, dict[str, set[str]]]:
    """The numbers within reach by their shortest paths, and for each object its other paths."""
    values, queue, left = {}, deque([("", base)]), _MOST_VISITED
    names: dict[int, list[str]] = {id(base): [""]}
    while queue and left > 0:
        prefix, holder = queue.popleft()
        for name, value in islice(_members(holder), left):
            left -= 1
            if (found := _numbers(value)) is not None:
                values[prefix + name] = found
                continue
            own = [] if isinstance(value, tuple) else names.setdefault(id(value), [])
            if not own and prefix.count(".") < _DEEPEST:
                queue.append((f"{prefix}{name}.", value))
            own.append(prefix + name)
    return values, {path: {*own} - {path} for own in names.values() for path in own[:_ALIASES]}


def _numbers(value: Any) -> Array:
    """None for what is no candidate as a whole. A dictionary's entries are, one by one."""
    with suppress(TypeError, ValueError, RuntimeError):
        size = len(value) if isinstance(value, list | tuple | deque) else getattr(value, "size", 1)
        if not isinstance(value, Mapping) and size <= _LARGEST:
            return found if 0 < (found := numbers(value)).size <= _LARGEST else None
    return None


def _members(holder: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(holder, _NOT_STATE) or inspect.ismodule(holder) or inspect.isroutine(holder):
        return
    if type(holder).__module__.startswith(("matplotlib", "pygame", "logging", "dm_control.mujoco")):
        return
    if isinstance(holder, list | tuple | deque):  # a long one is a log or a table
        items = enumerate(holder if len(holder) <= _LARGEST else ())
        yield from ((str(index), item) for index, item in items)
        return
    slots = getattr(type(holder), "__slots__", ())
    own = getattr(holder, "__dict__", {}) | {name: getattr(holder, name, None) for name in slots}
    for name, value in (holder if isinstance(holder, Mapping) else own).items():
        if isinstance(name, str) and re.fullmatch(r"[\w -]+", name) and name != "_np_random_seed":
            yield name, value
