"""Applying a failure rule to steps that the simulator did not take."""

import dis
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Real
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError
from surefoot.core.records import Transitions, take
from surefoot.envs import known
from surefoot.envs.flags import fails
from surefoot.envs.identity.parameters import assigned_in_use, instructions
from surefoot.envs.inspection import TRANSPARENT, wrappers
from surefoot.envs.simulator import Simulator

_BLOCK = 4096  # rows whose observations are unflattened at once
_KEEP_ENDS = (gym.Wrapper, gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper)


class _Unlogged(BaseException):  # which a rule's own `except Exception` does not swallow
    pass


class _Absent:
    """Stands in for what a log lacks, so that no rule takes it for empty, or for a number."""

    def __init__(self, what: str) -> None:
        self._what = what

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise _Unlogged(self._what)


for _name in (
    *("getattr", "getitem", "contains", "iter", "len", "bool", "array", "float", "index", "abs"),
    *("neg", "eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul", "truediv", "pow", "mod"),
    *("floordiv", "matmul", "radd", "rsub", "rmul", "rtruediv"),
):
    setattr(_Absent, f"__{_name}__", _Absent._refuse)

_NO_INFO = _Absent("`info`, which only a Minari dataset with `record_infos` holds")
_NO_SUCCESSOR = _Absent("the observation after an episode's last step, which was not logged")


def fails_by_terminating(simulator: Simulator) -> bool:
    """Whether a step fails exactly when the environment, with its wrappers, says `terminated`."""
    rule = simulator.failure
    if isinstance(rule, known.InnerRule) and all(map(_keeps_ends, wrappers(simulator.env))):
        rule = rule.rule
    return rule is known.terminated


def _keeps_ends(wrapper: gym.Wrapper) -> bool:
    kind = type(wrapper)
    stock = kind.__name__ in TRANSPARENT or kind.__module__.startswith("gymnasium.wrappers.")
    return stock or any(kind.step is plain.step for plain in _KEEP_ENDS)


def failures(
    rows: Transitions,
    simulator: Simulator,
    name: object,
    infos: Callable[[int], Any] | None = None,
    has_successor: Array = None,
) -> Array:
    """Which rows fail by the simulator's rule. One that needs more than the log has is refused."""
    rule = simulator.failure
    if rule is None or fails_by_terminating(simulator):
        return rows.terminated & (rule is not None)
    try:
        if isinstance(rule, known.InnerRule):
            raise _Unlogged("the simulator itself, beneath its wrappers")
        if reading := _live_reading(rule):
            raise _Unlogged(reading)
        steps = _steps(rows, simulator, infos, has_successor)
        return np.fromiter((fails(rule, *step) for step in steps), bool, len(rows.obs))
    except _Unlogged as lacking:
        raise SurefootError(
            f"The failures in {name} cannot be told: the failure rule reads {lacking}. Pass a CSV "
            "file with a `failed` column, or a `failure` that needs only what was logged."
        ) from None


def _steps(
    rows: Transitions, simulator: Simulator, infos: Callable[[int], Any] | None, has_next: Array
) -> Iterator[tuple[Any, ...]]:
    """The rule's arguments for each row, as the environment would have given them."""
    spaces = simulator.spaces
    for first in range(0, len(rows.obs), _BLOCK):
        block = take(rows, slice(first, first + _BLOCK))
        actions = spaces.to_env(block.action)
        columns = (
            spaces.unflatten(block.obs),
            actions if spaces.action.shape or not spaces.discrete else actions.tolist(),
            block.reward.tolist(),
            spaces.unflatten(block.next_obs),
            block.terminated.tolist(),
        )
        for row, (obs, action, reward, after, ended) in enumerate(
            zip(*columns, strict=True), first
        ):
            after = after if has_next is None or has_next[row] else _NO_SUCCESSOR
            yield obs, action, reward, after, ended, infos(row) if infos else _NO_INFO


def _live_reading(rule: Any) -> str | None:
    """What a rule reads of an environment that it holds, other than constants such as a limit."""
    held: list[Any] = []
    while isinstance(rule, partial):
        held, rule = [*held, *rule.args, *rule.keywords.values()], rule.func
    rule = rule if inspect.isroutine(rule) else rule.__call__
    if not inspect.isfunction(function := getattr(rule, "__func__", rule)):
        return None
    ops = [op for op in instructions(function.__code__) if op.opcode in dis.hasname]
    attributes = {op.argval for op in ops if op.opname != "LOAD_GLOBAL"} - {"env", "unwrapped"}
    held += [cell.cell_contents for cell in function.__closure__ or ()]
    held += [*(function.__defaults__ or ()), *(function.__globals__.get(op.argval) for op in ops)]
    owner = getattr(rule, "__self__", None)
    for env in (*held, owner, *getattr(owner, "__dict__", {}).values()):
        if not isinstance(env, gym.Env):
            continue
        layers = (*wrappers(env), env.unwrapped)
        kinds: list[type] = [type(layer) for layer in layers]
        changing = {name for kind in kinds for name in assigned_in_use(kind)}
        read = {
            n: inspect.getattr_static(one, n) for one in layers for n in attributes & {*dir(one)}
        }
        mutable = {
            name for name, value in read.items() if not isinstance(value, Real | str | tuple)
        }
        if live := attributes & changing | mutable:
            return f"the live simulator (its `{min(live)}`)"
        if not read and any(env is other for other in held):  # it is handed to another function
            return "the live simulator"
    return None


def info_reader(infos: dict[str, Any]) -> Callable[[int], Any] | None:
    """Each step's `info`, from columns that begin with the reset's."""
    return (lambda row: _Info(_entry(infos, row + 1))) if infos else None


def _entry(columns: Any, row: int) -> Any:
    if isinstance(columns, dict):
        return {key: _entry(column, row) for key, column in columns.items()}
    return columns[row]


class _Info(dict[str, Any]):
    def __missing__(self, key: str) -> NoReturn:
        raise _Unlogged(f"info[{key!r}], which was not logged")
