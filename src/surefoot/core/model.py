"""The base of every stored or traced model: a frozen dataclass that is also a pytree.

JAX's own registration serves here, as it leaves method calls at Python's speed. A module library
that intercepts them costs more than the arithmetic of one observation.
"""

import dataclasses
from typing import Any, ClassVar, dataclass_transform

import jax


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """A field that belongs to the tree's structure, and is never traced."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Model:
    """Subclasses declare their fields. Those that are not `static` hold arrays or models."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))
