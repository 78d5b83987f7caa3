"""The delivered policy as an ONNX graph, traced from the code that `decide` runs."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import ndonnx as ndx
import numpy as np
from spox.opset.ai.onnx import v21 as onnx_ops

from surefoot.core.arrays import Array
from surefoot.core.networks import MLP
from surefoot.core.spaces import Part
from surefoot.deploy.policy import Policy


def policy_graph(policy: Policy) -> Any:
    """A model from `obs` to `action`, `member` and any `risk`, with a free batch dimension."""
    inputs = {_name(part): _argument(part) for part in policy.spaces.observation}
    blocks = list(map(_flatten, policy.spaces.observation, inputs.values()))
    obs = blocks[0] if len(blocks) == 1 else ndx.concat(blocks, axis=1)
    ensemble, guard = jax.tree.map(
        _constant, (policy.ensemble, policy.guard), is_leaf=lambda node: isinstance(node, MLP)
    )
    choice = ensemble(obs)
    action = policy.spaces.to_env(choice.action)
    checkpoints = ndx.asarray(np.array([*ensemble.checkpoints, -1], np.int64))
    outputs = {
        "action": ndx.astype(action, ndx.int64) if policy.spaces.discrete else action,
        "member": ndx.take(checkpoints, ndx.astype(choice.member, ndx.int64)),
    }
    if guard is not None:
        outputs["risk"] = guard(obs, choice.action)
    model = ndx.build(inputs, outputs)
    if guard is not None:
        model.metadata_props.add(key="horizon", value=str(guard.horizon))
    return model


@dataclass(frozen=True)
class _Weight:
    """A layer's matrix. ndonnx's own `@` adds a branch for empty arrays, which hides shapes."""

    matrix: Array

    def __rmatmul__(self, x: Array) -> Array:
        return ndx.asarray(onnx_ops.matmul(x.unwrap_spox(), onnx_ops.const(self.matrix)))


def _constant(node: Any) -> Any:
    if not isinstance(node, MLP):
        return ndx.asarray(node)
    weights, biases = map(_Weight, node.weights), map(ndx.asarray, node.biases)
    return replace(node, weights=tuple(weights), biases=tuple(biases))


def _name(part: Part) -> str:
    return ".".join(map(str, ("obs", *part.path)))


def _argument(part: Part) -> Array:
    dtype = ndx.int64 if part.categories else ndx.float32
    return ndx.argument(shape=("batch", *part.shape), dtype=dtype)


def _flatten(part: Part, values: Array) -> Array:
    if not part.categories:
        return values if len(part.shape) == 1 else ndx.reshape(values, (-1, part.size))
    hot = values[:, None] == ndx.arange(part.start, part.start + part.categories)
    return ndx.astype(hot, ndx.float32)
