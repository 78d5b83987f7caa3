"""Models as ordinary objects, for acting one observation at a time.

Equinox intercepts every attribute of a module and builds a pytree for each method call. For one
observation that costs more than the arithmetic.
"""

import dataclasses
import functools
import inspect
from typing import Any

import equinox as eqx


def plain(node: Any) -> Any:
    """A twin of a model with the same fields and methods, which is no pytree."""
    if isinstance(node, tuple):
        return tuple(map(plain, node))
    if not isinstance(node, eqx.Module):
        return node
    twin = _twin_class(type(node))()
    for field in dataclasses.fields(node):
        setattr(twin, field.name, plain(getattr(node, field.name)))
    return twin


@functools.cache
def _twin_class(module: Any) -> type:
    methods = {
        name: getattr(module, name)
        for name in vars(module)
        if name in ("__call__", "__len__") or not name.startswith("__")
    }
    kept = {k: v for k, v in methods.items() if inspect.isfunction(v) or isinstance(v, property)}
    return type(module.__name__, (), kept)
