"""Flags that commands share, and flags made from a group of settings."""

import dataclasses
import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import tyro

from surefoot.core.conditions import HIGHEST

_PARSED_LATER = ("starts", "selection", "vote", "policy", "ent_coef")  # may name code, or a number
_SEVERAL = ("perturb", "noise", "against", "kinds", "parameters", "data", "envs", "methods")

T = TypeVar("T")
Unset = Annotated[T | None, tyro.conf.DisallowNone, tyro.conf.arg(help_behavior_hint="")]
"""A flag that may be left out. Its help says what happens then."""
Switch = tyro.conf.FlagCreatePairsOff[bool]


@dataclass(kw_only=True)
class Common:
    """What every command takes."""

    json: Switch = False
    """Print the result alone, as JSON."""

    def status(self, result: Mapping[str, Any]) -> int:
        """The exit status."""
        return 0 if result.get("ok", True) else 1


@dataclass(kw_only=True)
class TaskFlags:
    """How a simulator of one's own is declared."""

    failure: Unset[str] = None
    """terminated, none, or module:function. Known environments have theirs built in."""
    state_space: Unset[str] = None
    """module:name of a surefoot.StateSpace, or none."""


@dataclass(kw_only=True)
class PlantFlags(TaskFlags):
    """Those of a command that can perturb it."""

    parameters: Unset[tuple[str, ...]] = None
    """What physics scales: attribute paths such as pump.lag, or module:function."""


def gathered(argv: list[str], command: type) -> list[str]:
    """The arguments, with all values of each flag that takes several behind one mention of it."""
    names = {f"--{field.name}" for field in dataclasses.fields(command) if field.name in _SEVERAL}
    end = argv.index("--") if "--" in argv else len(argv)
    rest: list[str] = []
    lists: dict[str, list[str]] = {}
    flag, fresh = "", False
    for word in argv[:end]:
        name, equals, value = word.partition("=")
        if name in names:
            lists.setdefault(name, []).extend([value] if equals else [])
            flag, fresh = "" if equals else name, True
        elif flag and not word.startswith("-") and (fresh or _goes_on(flag, word)):
            lists[flag].append(word)
            fresh = False
        else:
            rest.append(word)
            flag = ""
    return [*rest, *(word for name, own in lists.items() for word in (name, *own)), *argv[end:]]


def _goes_on(flag: str, word: str) -> bool:
    """A run's folder may follow a perturbation, and is not taken for another."""
    is_spec = word.lower() in HIGHEST or re.match(r"[^:/]+:[-+.\d]", word)
    return flag not in ("--perturb", "--noise") or bool(is_spec)


def flags(group: type, without: tuple[str, ...] = ()) -> Any:
    """A base class with one flag for each setting. Flags that are not given stay None."""
    hints = typing.get_type_hints(group)
    fields = []
    for field in dataclasses.fields(group):
        if field.name not in without:
            about = tyro.conf.arg(help=field.metadata["help"], help_behavior_hint=_default(field))
            kind = str if field.name in _PARSED_LATER else hints[field.name]
            fields.append((field.name, Annotated[kind | None, about, tyro.conf.DisallowNone], None))
    return dataclasses.make_dataclass(f"{group.__name__}Flags", fields, kw_only=True)


def _default(field: dataclasses.Field[Any]) -> str:
    if follows := field.metadata["follows"]:
        return f"(default: follows {follows})"
    if field.default in (None, ()) or any(
        w in field.metadata["help"] for w in ("Unset:", "By default")
    ):
        return ""
    shown = " ".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    return f"(default: {shown})"
