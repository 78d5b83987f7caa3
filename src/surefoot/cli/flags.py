"""Flags that commands share, and flags made from a group of settings."""

import dataclasses
import typing
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import tyro

_PARSED_LATER = ("starts", "selection", "vote", "policy", "ent_coef")  # may name code, or a number

T = TypeVar("T")
Unset = Annotated[T | None, tyro.conf.DisallowNone, tyro.conf.arg(help_behavior_hint="")]
"""A flag that may be left out. Its help says what happens then."""
Switch = tyro.conf.FlagCreatePairsOff[bool]


@dataclass(kw_only=True)
class Common:
    """What every command takes."""

    json: Switch = False
    """Print the result alone, as JSON."""


@dataclass(kw_only=True)
class TaskFlags:
    """How a simulator of one's own is declared."""

    failure: Unset[str] = None
    """terminated, none, or module:function. Known environments have theirs built in."""
    state_space: Unset[str] = None
    """module:name of a surefoot.StateSpace, or none."""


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
    if field.default is None or any(w in field.metadata["help"] for w in ("Unset:", "By default")):
        return ""
    shown = " ".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    return f"(default: {shown})"
