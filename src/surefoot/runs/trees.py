"""Pytrees as tensors plus a JSON outline. Reading builds only the classes that the caller lists."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile

_OUTLINE = "outline"


def to_tensors(tree: Any) -> dict[str, Array]:
    """Flatten dataclasses, tuples, arrays and plain values. Arrays are named by their path."""
    tensors: dict[str, Array] = {}

    def outline(node: Any, path: str) -> Any:
        if dataclasses.is_dataclass(node):
            names = (field.name for field in dataclasses.fields(node))
            fields = {name: outline(getattr(node, name), f"{path}.{name}") for name in names}
            return {"type": type(node).__name__, "fields": fields}
        if isinstance(node, tuple):
            return [outline(item, f"{path}.{index}") for index, item in enumerate(node)]
        if hasattr(node, "shape"):
            tensors[path[1:]] = np.asarray(node)
            return {"tensor": path[1:]}
        return node

    text = json.dumps(outline(tree, ""))
    return tensors | {_OUTLINE: np.frombuffer(text.encode(), np.uint8)}


def from_tensors(tensors: Mapping[str, Array], classes: Iterable[type], source: object) -> Any:
    """The tree that `to_tensors` flattened. `source` names the file in errors."""
    allowed = {cls.__name__: cls for cls in classes}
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
        return allowed[node["type"]](**{k: build(v) for k, v in node["fields"].items()})

    try:
        return build(json.loads(tensors[_OUTLINE].tobytes()))
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise BadFile(
            f"{source} does not hold a usable model ({error!r}). Restore it from a copy of the run."
        ) from error
