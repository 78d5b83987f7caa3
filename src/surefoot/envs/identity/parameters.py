"""Reading an object's parameters: the attributes that are the same whenever it is made alike.

Its code tells them from the rest. State is assigned again outside `__init__`, and whatever a call
computes may be random, a clock's reading or a temporary name.
"""

import argparse
import dataclasses
import dis
import hashlib
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from enum import Enum
from functools import lru_cache
from itertools import islice, pairwise
from numbers import Integral, Real
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

_INCIDENTAL = re.compile(
    r"(^|_)(render\w*|screen|camera|viewer|video|verbose|debug|metadata|seed|fullpath|ezpickle"
    r"|^spec$|port$|log(ger|s)?$|log_?(file|path|level|name)|(worker|run|instance|session)_(id|name)"
    r"|(log|out|output|save|tmp|temp|work|scratch|cache)_?(dir|folder)|saved_kwargs|isopen)(_|$)",
    re.IGNORECASE,
)
_CONVERSIONS = frozenset(
    {"np", "numpy", "array", "asarray", "float32", "float64", "int64", "copy", "deepcopy", "math"}
    | {"pi", "float", "int", "bool", "str", "list", "tuple", "dict", "set", "frozenset", "sorted"}
    | {"get", "abs", "min", "max", "round", "sqrt", "deg2rad", "radians"}
)
PICKS = frozenset({"choice", "choices", "randint", "randrange", "integers"})
_DRAWS = PICKS | {"rand", "randn", "random", "uniform", "normal", "standard_normal", "gauss"}
_MOST_ITEMS = 10_000
_BLOCKS = 5000
_MOST_BYTES = 1 << 20
_DEEPEST = 6
_FAMILIES = ("classic_control", "mujoco", "toy_text", "box2d")
OF_THE_DISPLAY = ("render", "screen", "SCREEN", "isopen", "width", "height", "camera")

LIMITS = {"x_threshold", "theta_threshold_radians", "goal_position", "min_position", "max_position"}
"""Parameters that decide which states are terminal, and so which box is right."""


def is_incidental(name: str) -> bool:
    """Whether a name is one of display, logging or bookkeeping, and so no part of the task."""
    return _INCIDENTAL.search(name) is not None


def spelled(value: Any, depth: int = _DEEPEST) -> str | None:
    """Plain data as text that equal values share. None for what has no lasting form."""
    try:
        return _spell(value, depth)
    except (TypeError, OSError):
        return None


def _spell(value: Any, depth: int) -> str:
    if isinstance(value, np.generic | np.ndarray):
        if value.size > _MOST_ITEMS:  # in blocks, so that every number counts
            value = np.add.reduceat(value.ravel(), range(0, value.size, value.size // _BLOCKS))
        value = value.tolist()
    if isinstance(value, str | os.PathLike):
        path = Path(value)
        if os.sep in str(value) and os.path.isfile(path):  # a file counts by its content
            with path.open("rb") as file:
                return f"{path.stat().st_size} {hashlib.sha256(file.read(_MOST_BYTES)).hexdigest()}"
        if isinstance(value, str) and not path.is_absolute():
            return repr(value)
    elif value is None or isinstance(value, bytes | Enum | range):
        return repr(value)
    elif isinstance(value, Real):
        large = isinstance(value, Integral) and abs(int(value)) >= 10**7
        return str(value) if large else f"{float(value) + 0.0:.7g}"
    elif depth and isinstance(value, Mapping):  # a folder or a function does not hide the rest
        items = (i for i in islice(value.items(), _MOST_ITEMS) if not is_incidental(str(i[0])))
        return f"[{','.join(sorted(filter(None, (spelled(item, depth - 1) for item in items))))}]"
    elif depth and isinstance(value, list | tuple | set | frozenset):
        parts = [_spell(item, depth - 1) for item in islice(value, _MOST_ITEMS)]
        return f"[{','.join(parts if isinstance(value, list | tuple) else sorted(parts))}]"
    elif depth and hasattr(type(value), "__dataclass_fields__"):
        names = (field.name for field in dataclasses.fields(value))
        return _spell({name: getattr(value, name, None) for name in names}, depth - 1)
    elif depth and isinstance(value, SimpleNamespace | argparse.Namespace):
        return _spell(vars(value), depth - 1)
    raise TypeError(type(value))


def parameters(holder: Any, computed_too: bool = False) -> dict[str, Any]:
    """The plain attributes that the class states, or that `__init__` takes from its arguments.

    `computed_too` adds all else that only `__init__` assigns, for classes known to draw nothing.
    """
    kind: Any = type(holder)
    classes = _own_classes(kind)
    stated, computed = _assigned_at_birth(classes)
    shared = {name: value for cls in reversed(classes) for name, value in vars(cls).items()}
    values = shared | getattr(holder, "__dict__", {})
    names = values.keys() if computed_too else (stated | shared.keys()) - computed
    return {
        name: values[name]
        for name in names & values.keys() - assigned_in_use(kind)
        if not (name.startswith("__") or is_incidental(name) or spelled(values[name]) is None)
    }


@lru_cache(256)
def assigned_in_use(cls: type) -> frozenset[str]:
    """The attributes, of any object, that a class's code assigns outside `__init__`."""
    return frozenset(
        op.argval
        for name, code in _methods(_own_classes(cls))
        if name not in ("__init__", "__post_init__")
        for op in instructions(code)
        if op.opname == "STORE_ATTR"
    )


def drawn_at_birth(cls: type) -> set[str]:
    """The random functions from which `__init__` takes attributes that then stay as they are."""
    found: set[str] = set()
    for code in (code for name, code in _methods(_own_classes(cls)) if name == "__init__"):
        drawn: set[str] = set()
        for op, following in pairwise(instructions(code)):
            if op.opname == "STORE_ATTR":
                found |= set() if op.argval in assigned_in_use(cls) else drawn
                drawn = set()
            elif op.opcode in dis.hasname and following.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                drawn |= _DRAWS & {op.argval}
    return found


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """A function's bytecode, with that of the functions and comprehensions inside it."""
    for op in dis.get_instructions(code):
        yield from instructions(op.argval) if isinstance(op.argval, CodeType) else (op,)


def _own_classes(cls: type) -> tuple[type, ...]:
    shared = ("builtins", "abc", "typing", "gymnasium.core")
    return tuple(base for base in cls.__mro__ if base.__module__ not in shared)


def _methods(classes: tuple[type, ...]) -> Iterator[tuple[str, CodeType]]:
    for cls in classes:
        for name, member in vars(cls).items():
            if inspect.isfunction(member):
                yield name, getattr(inspect.unwrap(member), "__code__", member.__code__)


@lru_cache(256)
def _assigned_at_birth(classes: tuple[type, ...]) -> tuple[frozenset[str], frozenset[str]]:
    """The attributes that `__init__` makes of literals and arguments, and those it computes."""
    stated: set[str] = set()
    computed: set[str] = set()
    for code in (code for name, code in _methods(classes) if name == "__init__"):
        unsure: set[str] = set()  # local variables
        plain, ended, line = True, False, None
        for op in dis.get_instructions(code):
            kind, at = op.opname, op.positions and op.positions.lineno
            plain |= ended and at != line  # a new statement
            ended, line = kind.startswith(("STORE", "POP_TOP")), at
            names = set(op.argval if isinstance(op.argval, tuple) else (op.argval,))
            if kind == "STORE_ATTR":
                (stated if plain else computed).update(names)
            elif kind.startswith(("STORE_FAST", "STORE_DEREF")):
                unsure |= set() if plain else names
            elif kind.startswith("LOAD_FAST"):
                plain &= not names & unsure
            elif kind == "LOAD_DEREF":
                plain &= op.argval in code.co_varnames and op.argval not in unsure
            elif kind.startswith("LOAD") and op.opcode in dis.hasname:
                plain &= op.argval in _CONVERSIONS | (stated - computed)
            elif kind == "MAKE_FUNCTION":
                plain = False
    return frozenset(stated), frozenset(computed)


def made_by_gymnasium(base: Any) -> bool:
    """A function registered as the entry point may have changed what it made."""
    entry = base.spec and base.spec.entry_point
    return entry is type(base) or str(entry).startswith("gymnasium.envs.")


def is_gymnasiums(base: Any) -> bool:
    """Whether an unwrapped environment is of one of Gymnasium's own classes."""
    return type(base).__module__.startswith(tuple(f"gymnasium.envs.{f}." for f in _FAMILIES))


def own_parameters(base: Any) -> dict[str, Any]:
    """The parameters of one of Gymnasium's own environments."""
    found = parameters(base, computed_too=True)
    return {name: value for name, value in found.items() if not name.startswith(OF_THE_DISPLAY)}


def alterations(base: Any, read: Callable[[str], Any] | None = None) -> dict[str, Any]:
    """The parameters of an unwrapped environment that differ from a newly made one's.

    `read(name)` gives the parameters of another copy instead, such as one in another process.
    """
    if not is_gymnasiums(base):
        return {}
    read = read or base.__getattribute__
    with closing(type(base)(**(base.spec.kwargs if made_by_gymnasium(base) else {}))) as new:
        found = {
            name: now
            for name, value in own_parameters(new).items()
            if spelled(now := read(name)) != spelled(value)
        }
        if hasattr(new, "model") and (model := _digest(read("model"))) != _digest(new.model):
            found["model"] = model
    return found


def _digest(model: Any) -> str:
    return hashlib.sha256(model.__getstate__()).hexdigest()[:8]
