"""Pytrees as tensors, under names that no renaming of a class or a field can change."""

import dataclasses
import json
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile
from surefoot.core.pytrees import Model
from surefoot.runs.migration import upgraded_model

_OUTLINE = "outline"


def to_tensors(model: Model) -> dict[str, Array]:
    """A model's arrays, named by their place in it, and a JSON outline of how they fit together."""
    tensors: dict[str, Array] = {}

    def outline(node: Any, path: str) -> Any:
        if isinstance(node, Model):
            kind, *names = node.stored_as.split()
            values = (getattr(node, field.name) for field in dataclasses.fields(node))
            pairs = zip(names, values, strict=True)
            return {"kind": kind, "fields": {n: outline(v, f"{path}.{n}") for n, v in pairs}}
        if isinstance(node, tuple):
            return [outline(item, f"{path}.{index}") for index, item in enumerate(node)]
        if hasattr(node, "shape"):
            tensors[path[1:]] = np.asarray(node)
            return {"tensor": path[1:]}
        return node

    text = json.dumps(outline(model, ""))
    return tensors | {_OUTLINE: np.frombuffer(text.encode(), np.uint8)}


def from_tensors(tensors: Mapping[str, Array], expected: type[Model], source: object) -> Any:
    """The model that `to_tensors` flattened. `source` names the file in errors."""
    kinds = {c.stored_as.split()[0]: c for c in Model.__subclasses__() if hasattr(c, "stored_as")}
    unused = dict(tensors)  # each serves once, so that a small file cannot outline a huge model

    def build(node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(build, node))
        if not isinstance(node, dict):
            return node
        if "tensor" in node:
            tensor = unused.pop(node["tensor"])
            if not np.isfinite(tensor).all():
                raise ValueError(f"{node['tensor']} holds NaN or infinity")
            return tensor
        kind, fields = upgraded_model(node, tensors)
        cls = kinds[kind]
        own = dict(zip(cls.stored_as.split()[1:], dataclasses.fields(cls), strict=True))
        return cls(**{own[name].name: build(value) for name, value in fields.items()})

    try:
        if not isinstance(model := build(json.loads(tensors[_OUTLINE].tobytes())), expected):
            raise TypeError("it is of another kind")
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise BadFile(
            f"{source} does not hold a usable model ({error!r}). Restore it from a copy of the run."
        ) from error
    return model


def to_numbered(groups: Mapping[str, Any]) -> dict[str, Array]:
    """Each group's arrays, as `group.0`, `group.1` and so on."""
    return {
        f"{group}.{index}": leaf
        for group, tree in groups.items()
        for index, leaf in enumerate(jax.tree.leaves(tree))
    }


def from_numbered(
    tensors: Mapping[str, Array],
    like: Mapping[str, Any],
    any_length: Collection[str],
    source: object,
) -> dict[str, Any]:
    """Groups with the structure and shapes of `like`. Those in `any_length` may have more rows."""
    leaves: dict[str, list[Array]] = {group: [] for group in like}
    for name, expected in to_numbered(like).items():
        group = name.partition(".")[0]
        axes = slice(group in any_length, None)
        if name not in tensors or tensors[name].shape[axes] != np.shape(expected)[axes]:
            raise BadFile(f"{source} does not fit the run's settings.")
        leaves[group].append(tensors[name])
    return {
        group: jax.tree.unflatten(jax.tree.structure(like[group]), leaves[group]) for group in like
    }
