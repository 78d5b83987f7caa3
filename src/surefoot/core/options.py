"""Typed options: their ranges, their help, and the checking of users' values."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from surefoot.core.errors import SurefootError, suggestion

Count = Annotated[int, Meta(ge=1, le=10**9)]
Natural = Annotated[int, Meta(ge=0, le=10**9)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
NonNegative = Annotated[float, Meta(ge=0, le=1e30)]
Widths = Annotated[
    tuple[Annotated[int, Meta(ge=1, le=8192)], ...], Meta(min_length=1, max_length=16)
]
Group = TypeVar("Group")


def option(default: Any, help: str, follows: str = "") -> Any:
    """A settings field with its help text.

    Where the job decides the value, `follows` says from what, and help shows that for `default`.
    """
    return dataclasses.field(default=default, metadata={"help": help, "follows": follows})


def parse(group: type[Group], given: Mapping[str, Any]) -> Group:
    """Check users' values against a settings group. None stands for the default."""
    fields = {field.name: field for field in msgspec.inspect.type_info(group).fields}  # type: ignore[attr-defined]
    for name in given:
        if name not in fields:
            raise SurefootError(f"There is no setting {name!r}.{suggestion(name, fields)}")
    values = {name: _plain(value) for name, value in given.items() if value is not None}
    for name, value in values.items():
        if isinstance(value, str) and isinstance(fields[name].type, msgspec.inspect.VarTupleType):
            values[name] = [value]
        kinds = map(type, getattr(fields[name].type, "types", ()))
        if isinstance(value, str) and msgspec.inspect.FloatType in kinds:
            with suppress(ValueError):  # msgspec would take a flag's "0.2" for the union's text
                values[name] = float(value)
    try:
        return msgspec.convert(values, group, strict=False)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, SurefootError):
            raise error.__cause__ from None
        reason, _, place = str(error).partition(" - at `$.")
        name = place.rstrip("`").partition("[")[0]
        choices = getattr(fields[name].type, "values", None)
        fix = f"Choose one of: {', '.join(choices)}" if choices else reason
        raise SurefootError(f"`{name}` cannot be {given[name]!r}. {fix}.") from None


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays, which loops over settings produce, as Python's."""
    if isinstance(value, list | tuple | set):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def part(settings: object, group: type[Group]) -> Group:
    """One group out of larger settings."""
    names = (field.name for field in dataclasses.fields(group))  # type: ignore[arg-type]
    return group(**{name: getattr(settings, name) for name in names})
