"""Models as pytrees.

JAX's own registration serves for models, as it leaves method calls at Python's speed. A module
library that intercepts them costs more than the arithmetic of one observation.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar, dataclass_transform

import jax
import numpy as np


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """A field that belongs to the tree's structure, and is never traced."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Model:
    """Subclasses declare their fields. Those that are not `static` hold arrays or models.

    One that runs store also sets `stored_as`: its name in files, then each field's, in order.
    Those names never change, whatever the class and its fields come to be called.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    stored_as: ClassVar[str]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def is_finite(tree: Any) -> bool:
    """Whether a tree's arrays hold neither NaN nor infinity."""
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def stacked(trees: Iterable[Any]) -> Any:
    """Trees of one structure as one, with a new first axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
