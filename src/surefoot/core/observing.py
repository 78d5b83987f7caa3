"""Reading a simulator's observation, once its state has been written from outside."""

import ast
import copy
import inspect
import math
import re
import sys
import textwrap
from collections.abc import Callable
from functools import lru_cache
from tokenize import TokenError
from typing import Any

from surefoot.core import attributes
from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError

Reader = Callable[[Any], Any]

_USUAL_NAMES = (
    *("_get_obs", "get_obs", "_get_observation", "get_observation", "_get_ob"),
    *("_observe", "observe", "_observation", "observation", "_obs"),
)
_NO_SENSOR = re.compile("reset|render|info|mask|close")
PASS_OBSERVATION = (
    "Pass `observation=` to `StateSpace.of`: a function from the unwrapped environment to its "
    "observation, or the name of such a method."
)


class UnknownObservation(SurefootError):
    """How a simulator's observation follows from its state could not be worked out."""


def dm_control_of(env: Any) -> Any:
    """The environment of dm-control's suite that Shimmy's `env` holds, or None."""
    control, inner = sys.modules.get("dm_control.rl.control"), vars(env).get("_env")
    return inner if control and isinstance(inner, control.Environment) else None


def has_mujoco(env: Any) -> bool:
    """Whether `env` holds MuJoCo's `model` and `data`, as a `MujocoEnv` does."""
    mujoco = sys.modules.get("mujoco")
    return bool(
        mujoco
        and isinstance(getattr(env, "model", None), mujoco.MjModel)
        and isinstance(getattr(env, "data", None), mujoco.MjData)
    )


def observation(env: Any, given: Reader | str | None, paths: tuple[str, ...], state: Array) -> Any:
    """What `env` shows now that `state` is at `paths`: as `given`, or else as its `reset` would."""
    if inner := dm_control_of(env):
        inner.physics.after_reset()
    elif has_mujoco(env):
        mujoco = sys.modules["mujoco"]
        mujoco.mj_forward(env.model, env.data)
        mujoco.mj_rnePostConstraint(env.model, env.data)  # contact forces, which some tasks observe
    if isinstance(given, str):
        found = attributes.read(env, given)
        return copy.deepcopy(found() if callable(found) else found)
    if reader := given or (_of_dm_control if inner else _reader(type(env), paths)):  # type: ignore[arg-type]
        return copy.deepcopy(reader(env))
    if can_observe(env, paths, state.size):
        return state.astype(env.observation_space.dtype).reshape(env.observation_space.shape)[()]
    raise UnknownObservation(
        f"Surefoot cannot tell how {type(env).__name__} makes its observation. {PASS_OBSERVATION}"
    )


def can_observe(env: Any, paths: tuple[str, ...], size: int) -> bool:
    """Whether there is a guess at the observation of a state of this size."""
    shape, cls = env.observation_space.shape, type(env)
    as_it_is = shape is not None and size == math.prod(shape)
    return bool(as_it_is or dm_control_of(env) or _reader(cls, paths))  # type: ignore[arg-type]


def _of_dm_control(env: Any) -> Any:
    inner = dm_control_of(env)
    seen = inner.task.get_observation(inner.physics)
    flatten = sys.modules["dm_control.rl.control"].flatten_observation
    return flatten(seen) if inner._flat_observation else seen


@lru_cache(256)
def _reader(cls: type, paths: tuple[str, ...]) -> Reader | None:
    """The expression that `reset` returns, or else a method that it seems to call for it."""
    for name in ("reset", "reset_model"):
        if reader := _returned_by(inspect.unwrap(getattr(cls, name, cls)), paths):
            return reader
    reset, step = (_names_in(getattr(cls, name, None)) for name in ("reset", "step"))
    shared = [name for name in reversed(reset) if name in step and not _NO_SENSOR.search(name)]
    methods = (getattr(cls, name, None) for name in (*_USUAL_NAMES, *shared))
    return next((m for m in methods if inspect.isfunction(m) and _takes_only_self(m)), None)


def _names_in(method: Any) -> tuple[str, ...]:
    """Bytecode is there even where the source is not, as at Python's prompt."""
    return inspect.unwrap(method).__code__.co_names if inspect.isfunction(method) else ()


def _takes_only_self(method: Callable[..., Any]) -> bool:
    return method.__code__.co_argcount - len(method.__defaults__ or ()) == 1


def _returned_by(method: Any, paths: tuple[str, ...]) -> Reader | None:
    """What a method returns, as a function, if it reads no local variable and resets nothing."""
    try:
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(method))).body[0]
        *before, last = definition.body
        code, own = method.__code__, definition.args.args[0].arg
    except (OSError, TypeError, SyntaxError, TokenError, AttributeError, IndexError):
        return None
    if definition.name != code.co_name:  # the file has been edited since it was imported
        return None
    if not (isinstance(last, ast.Return) and (value := last.value)):
        return None
    value = value.elts[0] if isinstance(value, ast.Tuple) else value
    # `obs = ...; return obs`, or a cache such as `self.obs`, which a written state leaves stale.
    if (text := ast.unparse(value)).removeprefix(f"{own}.") not in paths:
        for statement in reversed(before):
            stored = (n for n in ast.walk(statement) if type(getattr(n, "ctx", 0)) is ast.Store)
            if text in (ast.unparse(node).partition("[")[0] for node in stored):
                if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == text:
                    value = statement.value
                break
    names = {getattr(node, "id", "") for node in ast.walk(value)} - {own}
    calls = [ast.unparse(node.func) for node in ast.walk(value) if isinstance(node, ast.Call)]
    local = {*code.co_varnames, *code.co_cellvars, *code.co_freevars, "super"}
    if names & local or any("reset" in call for call in calls):
        return None
    return eval(f"lambda {own}: ({ast.unparse(value)})", method.__globals__)
