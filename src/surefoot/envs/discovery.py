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

from surefoot.core import attributes
from surefoot.core.state_space import StateSpace
from surefoot.envs import mujoco_state
from surefoot.envs.restoring import AHEAD, check_observation, close, goes_on, moment
from surefoot.envs.simulator import Simulator

_DEEPEST = 6
_MOST_VISITED = 20_000  # attributes, of which a model's tables and logs can hold many
_LARGEST = 1000  # numbers in one attribute
_LENGTHS = (7, 14, 25)  # of the episodes whose last steps are replayed
_MOST_STEPS = 600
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
    return seen, (
        f"These attributes restored {len(search.moments)} states from mid-episode.{remarks} "
        f"Declare:\nstate_space=surefoot.StateSpace.of({', '.join(arguments)})"
    )


class _Search:
    def __init__(self, simulator: Simulator, steps: int) -> None:
        self._simulator, self._last_step, self.cut_short = simulator, simulator.steps + steps, False
        self._base, self._own = simulator.base, mujoco_state.paths(simulator.base)
        self._any_obs = copy.deepcopy(self._base.observation_space).sample()
        self._holders: dict[str, dict[int, Any]] = defaultdict(dict)
        self._pointers: set[str] = set()
        first, self.moments = self._after_reset(0), []
        for seed, length in enumerate(_LENGTHS):
            if one := moment(
                simulator, seed, min(length, max(steps // 8, 2)), lambda: self._read(first)
            ):
                self.moments.append(one)
            self._note_pointers()
        others = [self._after_reset(len(_LENGTHS)), *(one.kept for one in self.moments)]
        again = self._after_reset(0)

        def carries(path: str) -> bool:
            then, *later = (
                attributes.numbers(v.get(path, np.nan)) for v in (first, again, *others)
            )
            steady = all(now.shape == then.shape and np.isfinite(now).all() for now in later)
            # What a reset does not put back, such as a count of episodes, is never written to.
            return steady and (later[0] == then).all() and any((now != then).any() for now in later)

        left_out = {*self._own, *self._pointers}
        self.candidates = self._own + [p for p in first if p not in left_out and carries(p)]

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
                state = attributes.numbers([one.kept[path] for path in paths])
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
        self._note_pointers()
        further = mujoco_state.paths(self._base, further=True)
        return self._read([*self._own, *_walk(self._base)[0], *further])

    def _read(self, paths: Any) -> _Values:
        values = {}
        for path in paths:
            with suppress(AttributeError, LookupError, TypeError):
                values[path] = attributes.numbers(attributes.read(self._base, path))
                holder = self._holder(path)
                self._holders[path][id(holder)] = holder
        return values

    def _holder(self, path: str) -> Any:
        return attributes.read(self._base, path.rpartition(".")[0]) if "." in path else self._base

    def _note_pointers(self) -> None:
        """A path that moves between lasting objects, such as a car's lane, must not be written."""
        within_reach = _walk(self._base)[1]
        for path, holders in self._holders.items():
            with suppress(AttributeError, LookupError, TypeError):
                now = self._holder(path)
                if not isinstance(now, tuple) and (holders.keys() - {id(now)}) & within_reach:
                    self._pointers.add(path)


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


def _walk(base: Any) -> tuple[list[str], set[int]]:
    """The shortest paths to the attributes that hold numbers, and the ids of the objects met."""
    paths = []
    queue, seen, left = deque([("", base)]), {id(base)}, _MOST_VISITED
    while queue and left > 0:
        prefix, holder = queue.popleft()
        for name, value in islice(_members(holder), left):
            left -= 1
            try:
                if 0 < _size(value) <= _LARGEST:
                    paths.append(prefix + name)
            except (TypeError, ValueError, RuntimeError):
                if id(value) not in seen and prefix.count(".") < _DEEPEST:
                    seen.add(id(value))
                    queue.append((f"{prefix}{name}.", value))
    return paths, seen


def _size(value: Any) -> int:
    if isinstance(value, Mapping):  # its entries are candidates one by one
        raise TypeError
    return value.size if isinstance(value, np.ndarray) else attributes.numbers(value).size


def _members(holder: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(holder, _NOT_STATE) or inspect.ismodule(holder) or inspect.isroutine(holder):
        return
    if type(holder).__module__.startswith(("matplotlib", "pygame", "logging", "dm_control.mujoco")):
        return
    if isinstance(holder, list | tuple | deque):
        yield from ((str(index), item) for index, item in enumerate(holder))
        return
    slots = getattr(type(holder), "__slots__", ())
    own = getattr(holder, "__dict__", {}) | {name: getattr(holder, name, None) for name in slots}
    for name, value in (holder if isinstance(holder, Mapping) else own).items():
        if isinstance(name, str) and re.fullmatch(r"[\w -]+", name) and name != "_np_random_seed":
            yield name, value
