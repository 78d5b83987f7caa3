"""What tells tasks of one name apart: arguments, parameters, wrappers and the failure rule.

A variant lists the wrappers by name, and all else as `name=digest`.
"""

import dis
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from numbers import Real
from typing import Any

import gymnasium as gym

from surefoot.core.records import digest
from surefoot.envs import known
from surefoot.envs.gymnax_envs import GymnaxEnv
from surefoot.envs.identity.parameters import (
    OF_THE_DISPLAY,
    assigned_in_use,
    instructions,
    is_gymnasiums,
    is_incidental,
    own_parameters,
    parameters,
    spelled,
)
from surefoot.envs.inspection import TRANSPARENT, opaque_wrappers, wrappers

CLASS = "class"
RULE = "failure rule"
_MODEL = (
    *("body_mass", "body_inertia", "body_pos", "body_ipos", "body_gravcomp", "jnt_range"),
    *("jnt_stiffness", "dof_damping", "dof_armature", "dof_frictionloss", "geom_size", "geom_pos"),
    *("geom_friction", "geom_solref", "geom_solimp", "actuator_gear", "actuator_gainprm"),
    *("actuator_biasprm", "actuator_ctrlrange", "actuator_forcerange"),
)
_OPTIONS = ("timestep", "gravity", "wind", "density", "viscosity", "integrator")
_HELPERS = 3  # how deep a rule's calls of other functions are followed


def variant_of(env: gym.Env, rule: Any, watched: bool = False) -> tuple[str, ...]:
    """The variant of an environment, with its failure `rule` unless that is built in.

    A wrapper of the user's may redraw a known task's parameters. Those are then left out, unless
    the environment is `watched`: read again after use, to drop whatever has changed.
    """
    base: Any = env.unwrapped
    layers: list[Any] = [w for w in wrappers(env) if type(w).__name__ not in TRANSPARENT]
    steady = watched or all(type(w).__module__.startswith("gymnasium.") for w in layers)
    values: dict[str, Any] = {CLASS: type(base).__name__}
    if is_gymnasiums(base):
        values[CLASS] = type(base).__module__  # which tells a task's versions apart
        values |= own_parameters(base) if steady else {}
    elif isinstance(base, GymnaxEnv):
        values |= base.description()
    else:
        values |= _without_blanks(parameters(base))
    model: Any = getattr(base, "model", None)
    if type(model).__name__ == "MjModel" and (watched or (steady and is_gymnasiums(base))):
        values |= {f"model.{name}": getattr(model, name) for name in _MODEL}
        values |= {f"model.opt.{name}": getattr(model.opt, name) for name in _OPTIONS}
    for name in frozenset().union(*(assigned_in_use(layer.__class__) for layer in layers)):
        values.pop(name, None)
    values |= _arguments(base)
    for layer in layers:
        given = getattr(layer, "_saved_kwargs", None) or {}
        for name, value in (_without_blanks(parameters(layer)) | given).items():
            if not is_incidental(name) and spelled(value):
                values.setdefault(f"{type(layer).__name__}.{name}", []).append(value)
    texts = {name: text for name, value in values.items() if (text := spelled(value))}
    if rule and getattr(rule, "__module__", None) != known.__name__:
        # bytecode can be compared only within one version
        texts["{} (Python {}.{})".format(RULE, *sys.version_info[:2])] = repr([*_code(rule)])
    return *_entries(texts), *opaque_wrappers(env)


def format_1_variant(env: gym.Env, altered: Mapping[str, Any]) -> tuple[str, ...]:
    """The part of a variant that runs of format 1 hold: scalars that were given or changed."""
    spec, names = env.unwrapped.spec, opaque_wrappers(env)
    known = type(env.unwrapped).__module__.split(".")[2:3] in (["classic_control"], ["mujoco"])
    numbers = {n: v for n, v in altered.items() if isinstance(v, Real) or n == "model"}
    given = (spec.kwargs if spec else {}) | (numbers if known and not names else {})
    texts = {
        name: repr(value) if isinstance(value, str | bool) else f"{value:.7g}"
        for name, value in given.items()
        if not name.startswith(OF_THE_DISPLAY) and isinstance(value, Real | str)
    }
    return *_entries(texts), *names


def digests(variant: Iterable[str]) -> dict[str, str]:
    """A variant's entries by name, without its wrappers."""
    return dict(entry.split("=", 1) for entry in variant if "=" in entry)


def _entries(texts: Mapping[str, str]) -> list[str]:
    return [f"{name}={digest(text)}" for name, text in sorted(texts.items())]


def _without_blanks(values: Mapping[str, Any]) -> dict[str, Any]:
    """An empty container is most often a record that use will fill."""
    return {name: value for name, value in values.items() if spelled(value) != "[]"}


def _arguments(base: Any) -> dict[str, Any]:
    """What `gymnasium.make` passed, with the defaults of all that it did not."""
    if base.spec is None:
        return {}
    listed = inspect.signature(type(base)).parameters
    given = {n: p.default for n, p in listed.items() if p.default is not p.empty} | base.spec.kwargs
    display = OF_THE_DISPLAY if hasattr(base, "mujoco_renderer") else ()
    given = {n: v for n, v in given.items() if not (is_incidental(n) or n.startswith(display))}
    return {f"argument {name}": value for name, value in given.items()} | {
        "further arguments": sorted(given.keys() - listed.keys())
    }


def _code(function: Any, depth: int = _HELPERS) -> Iterator[Any]:
    """What a function does and the values that it reads, whatever its name and module."""
    if isinstance(function, partial):
        yield spelled([function.args, function.keywords])
        yield from _code(function.func, depth)
    elif inspect.ismethod(function):
        if not isinstance(function.__self__, gym.Env):  # whose parameters are listed already
            yield spelled(parameters(function.__self__))
        yield from _code(function.__func__, depth)
    elif inspect.isfunction(function):
        code = function.__code__
        scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        yield [spelled(default) for default in function.__defaults__ or ()]
        yield spelled(function.__kwdefaults__)
        for op in instructions(code):
            if op.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and op.argval in scope:
                value = scope[op.argval]
                followed = depth and inspect.isfunction(value)
                yield [*_code(value, depth - 1)] if followed else spelled(value)
            elif op.opcode in dis.hasconst:
                yield spelled(op.argval)
            elif op.opcode in dis.hasname:
                yield op.argval
            elif op.opname not in ("RESUME", "COPY_FREE_VARS", "NOP", "PUSH_NULL"):
                yield op.opname, None if op.opcode in dis.hasjrel else op.arg
    elif inspect.isfunction(type(function).__call__):
        yield from _code(function.__call__, depth)
