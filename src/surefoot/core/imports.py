"""Importing what a user names as `module:attribute`."""

import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from surefoot.core.errors import SurefootError

Functions = Mapping[str, Callable[..., Any]]
"""A user's own `starts`, `selection` and `vote`. A run stores no code, so they last one call."""


def is_import_path(name: str) -> bool:
    """Whether a name reads `module:attribute`. Gymnasium's own `module:Name-v0` does not."""
    return re.fullmatch(r"[\w.]+:[\w.]+", name) is not None


def find_locally(name: str) -> None:
    """Put the current folder on the path if, and only if, it holds the module that is named."""
    top, here = re.split("[.:]", name)[0], Path.cwd()
    if top and str(here) not in sys.path and any((here / f).exists() for f in (f"{top}.py", top)):
        sys.path.insert(0, str(here))


def import_named(name: str) -> Any:
    """The object that the user named as `module:attribute`."""
    find_locally(name)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SurefootError(
            f"{name!r} could not be imported: {error}. Write module:name, for a module in the "
            "current folder or on Python's path."
        ) from error


def user_function(role: str, given: Any) -> Callable[..., Any]:
    """The function that a user gave for `role`, or named as `module:function`."""
    if given is None:
        raise SurefootError(
            f"This ensemble has a {role} of your own, and a run stores no code. "
            f"Pass the function as `{role}`, or name it as module:function."
        )
    if not callable(function := imported(given)):
        raise SurefootError(f"`{role}` cannot be {given!r}. Pass a function, or module:function.")
    return function


def imported(given: Any) -> Any:
    """What `given` names if it reads `module:attribute`, and otherwise `given` itself."""
    return import_named(given) if isinstance(given, str) and is_import_path(given) else given


def split_functions(given: Mapping[str, Any]) -> tuple[dict[str, Any], Functions]:
    """The settings that a user gave, as plain data, and the functions that were among them."""
    functions = {
        role: user_function(role, value)
        for role in ("starts", "selection", "vote")
        if callable(value := given.get(role)) or is_import_path(str(value))
    }
    plain = {name: value for name, value in given.items() if value is not None}
    return plain | dict.fromkeys(functions, "custom"), functions
