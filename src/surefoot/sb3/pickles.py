"""Reading pickles as inert data. Nothing that a file names is ever imported or called.

Python's own unpickler, even with `find_class` restricted, lets a few bytes reserve gigabytes or
overflow the stack. So the opcodes are followed here, and calls are kept as `Recipe` records.
"""

import math
import pickletools
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile, SurefootError

MAX_OPCODES = 200_000
_ALLOWED = re.compile(
    r"collections\.OrderedDict"
    r"|torch\.(FloatStorage|device|_utils\._rebuild_tensor_v2)"
    r"|numpy\.(dtype|ndarray|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))"
    r"|(numpy\.random|gym\.utils\.seeding)\.[\w.]+"  # a space holds its generator
    r"|gym(nasium)?\.spaces\.(box\.Box|discrete\.Discrete|dict\.Dict)"
    r"|gym(nasium)?\.spaces\.(multi_discrete\.MultiDiscrete|multi_binary\.MultiBinary)"
    r"|stable_baselines3\.common\.(buffers\.(Dict|NStep)?ReplayBuffer"
    r"|running_mean_std\.RunningMeanStd|vec_env\.vec_normalize\.VecNormalize)"
)
_LITERAL = re.compile(r"BININT[12]?|LONG1|BINFLOAT|(SHORT_)?BIN(UNICODE|BYTES)8?|BYTEARRAY8")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError),
    *(EOFError, struct.error, zlib.error, zipfile.BadZipFile),
)


@dataclass(eq=False, repr=False)
class Recipe:
    """A call that the pickle asks for, and the state that it would give the result."""

    name: str
    arguments: tuple[Any, ...] = ()
    state: Any = field(default_factory=dict)


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Report whatever a malformed file causes as one `BadFile`."""
    try:
        yield
    except SurefootError as error:
        raise type(error)(f"{source}: {error}") from error
    except _DAMAGE as error:
        raise BadFile(
            f"{source} is damaged, or SB3 did not write it ({type(error).__name__}: "
            f"{str(error)[:200]}). Copy it again from where it was saved."
        ) from error


def read_pickle(file: Any) -> Any:
    """The data in a binary pickle. `file.read(n)` must not reserve more than the file holds."""
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[Any, Any] = {}

    def pop(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    for count, (opcode, value, _) in enumerate(pickletools.genops(file)):
        name = opcode.name
        if count > MAX_OPCODES:
            raise BadFile(f"It is past the limit of {MAX_OPCODES:,} pickle instructions.")
        if name == "MARK":
            outer.append(stack)
            stack = []
        elif _LITERAL.fullmatch(name) or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, value))
        elif name in ("EMPTY_DICT", "EMPTY_LIST"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            memo[len(memo) if value is None else value] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[value])
        elif name in ("TUPLE1", "TUPLE2", "TUPLE3"):
            stack.append(tuple(pop(int(name[-1]))))
        elif name in ("TUPLE", "APPENDS", "SETITEMS"):
            items, stack = stack, outer.pop()
            _collect(name, stack, items)
        elif name in ("APPEND", "SETITEM"):
            _collect(f"{name}S", stack, pop(1 if name == "APPEND" else 2))
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(_allowed(".".join(pop(2) if value is None else str(value).split(" "))))
        elif name in ("REDUCE", "NEWOBJ"):
            callee, arguments = pop(2)
            ordered = callee.name == "collections.OrderedDict"
            stack.append({} if ordered else Recipe(callee.name, arguments))
        elif name == "BUILD":
            state = stack.pop()
            if isinstance(stack[-1], Recipe):
                stack[-1].state = state
        elif name not in ("PROTO", "FRAME", "STOP", "BINPERSID"):  # a storage stays its id
            raise BadFile(f"It holds the pickle instruction {name}, which SB3 does not write.")
    return stack.pop()


def _allowed(name: str) -> Recipe:
    if not _ALLOWED.fullmatch(name):
        raise BadFile(
            f"It asks for {name[:100]!r}, which is not on Surefoot's list of what SB3 stores. "
            "Nothing was run. Leave the file out, or save it again with SB3's own classes."
        )
    return Recipe(name)


def _collect(name: str, stack: list[Any], items: list[Any]) -> None:
    if name == "TUPLE":
        stack.append(tuple(items))
    elif name == "APPENDS":
        stack[-1].extend(items)
    elif all(isinstance(key, str) for key in items[::2]):  # hashing a nested tuple may never end
        stack[-1].update(zip(items[::2], items[1::2], strict=True))
    else:
        raise TypeError("a key is not text")


def as_shape(sizes: Any) -> tuple[int, ...]:
    """A pickled shape, checked."""
    if len(sizes) > 8 or not all(type(size) is int and 0 <= size < 2**40 for size in sizes):
        raise ValueError("an array has an impossible shape")
    return tuple(sizes)


def as_number(value: Any) -> float:
    """A pickled Python or NumPy number."""
    return float(as_array(value).item() if isinstance(value, Recipe) else value)


def as_array(recipe: Recipe) -> Array:
    """A pickled NumPy array or scalar of plain numbers, as a view of the file's own bytes."""
    if recipe.name.endswith("._frombuffer"):
        data, dtype, shape, order = recipe.arguments
    elif recipe.name.endswith("._reconstruct"):
        _, shape, dtype, fortran, data = recipe.state
        order = "F" if fortran else "C"
    elif recipe.name.endswith(".scalar"):
        (dtype, data), shape, order = recipe.arguments, (), "C"
    else:
        raise TypeError(f"{recipe.name} is no array")
    code, shape = "".join([dtype.state[1], dtype.arguments[0]]), as_shape(shape)
    if not re.fullmatch(r"[<>|][biuf][1248]", code):
        raise TypeError("an array does not hold plain numbers")
    values = np.frombuffer(data, code)
    if len(values) != math.prod(shape):
        raise ValueError("an array's shape does not fit its data")
    return values.reshape(shape, order="F" if order == "F" else "C")


def as_arrays(value: Any) -> Any:
    """A pickled array, or a dictionary of them as Dict observations are."""
    if isinstance(value, dict):
        return {key: as_array(item) for key, item in value.items()}
    return as_array(value)
