"""The delivered policy as an ONNX graph, traced from the code that `decide` runs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import ndonnx as ndx
import numpy as np
import onnx
from onnx import version_converter
from spox.opset.ai.onnx import v21 as onnx_ops

from surefoot.core.arrays import Array
from surefoot.core.networks import MLP
from surefoot.core.parts import Part
from surefoot.policies.policy import Policy
from surefoot.safety.guardrails import readable

OPSET, IR_VERSION = 18, 8  # onnxruntime reads these from 1.14 on


def policy_graph(policy: Policy) -> Any:
    """A model from `obs` to `action`, `member` and any `risk`, with a free batch dimension.

    A policy that sees its recent actions also takes them as `state`, and gives `next_state`. One
    that obeys a mask takes it as `action_mask`, unless it is part of the observation.
    """
    inputs = {_name(part): _argument(part) for part in policy.spaces.observation}
    blocks: list[Any] = list(map(_flatten, policy.spaces.observation, inputs.values()))
    if size := policy.spaces.recent_size:
        blocks.append(inputs.setdefault("state", _argument(Part(shape=(size,)))))
    if held := policy.spaces.mask_part:
        blocks.append(policy.spaces.encode_mask(_flatten(held, inputs[_name(held)])))
    elif policy.spaces.masked:
        flags = ndx.argument(shape=("batch", policy.spaces.action.columns[0].size), dtype=ndx.bool)
        inputs["action_mask"] = flags
        blocks.append(policy.spaces.encode_mask(ndx.astype(flags, ndx.float32)))
    obs = blocks[0] if len(blocks) == 1 else ndx.concat(blocks, axis=1)
    ensemble, risk_model = jax.tree.map(
        _constant, (policy.ensemble, policy.guard), is_leaf=lambda node: isinstance(node, MLP)
    )
    choice = ensemble(readable(obs))
    action: Any = policy.spaces.to_env(choice.action)
    checkpoints = ndx.asarray(np.array([*ensemble.checkpoints, -1], np.int64))
    outputs: dict[str, Any] = {
        "action": ndx.astype(action, ndx.int64) if policy.spaces.discrete else action,
        "member": ndx.take(checkpoints, ndx.astype(choice.member, ndx.int64)),
    }
    if risk_model is not None:
        outputs["risk"] = risk_model(obs, choice.action)
    if size:
        outputs["next_state"] = policy.spaces.recent_after(inputs["state"], choice.action)
    model = _portable(ndx.build(inputs, outputs))
    if risk_model is not None:
        model.metadata_props.add(key="horizon", value=str(risk_model.horizon))
    return model


def _portable(model: Any) -> Any:
    """The model with no control flow and no unused node, in an older opset."""
    needed, kept = {value.name for value in model.graph.output}, []
    for node in reversed(list(_without_nan_checks(_without_branches(model.graph)))):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    graph = onnx.helper.make_graph(kept[::-1], "policy", model.graph.input, model.graph.output)
    model.graph.CopyFrom(graph)
    model = version_converter.convert_version(model, OPSET)
    model.ir_version = IR_VERSION
    onnx.checker.check_model(model)
    return model


def _without_branches(graph: Any) -> Iterator[Any]:
    """ndonnx branches only to treat empty arrays apart, so the other branch always serves."""
    for node in graph.node:
        if node.op_type != "If":
            yield node
            continue
        branch = onnx.helper.get_node_attr_value(node, "else_branch")
        yield from _without_branches(branch)
        for inner, outer in zip(branch.output, node.output, strict=True):
            yield onnx.helper.make_node("Identity", [inner.name], [outer])


def _without_nan_checks(nodes: Iterator[Any]) -> Iterator[Any]:
    """ndonnx spends five nodes on each `max` and `min`, to pass on NaN, which decides nothing here.

    Actions follow from `readable` observations, and the support's box already refuses NaN. Only
    a network that overflows, on unnormalised inputs near 1e38, can lead to another member.
    """
    flags: set[str] = set()
    for node in nodes:
        if node.op_type == "Where" and node.input[0] in flags:
            yield onnx.helper.make_node("Identity", node.input[2:], node.output)
        elif node.op_type == "IsNaN" or flags.intersection(node.input):
            flags.update(node.output)
        else:
            yield node


@dataclass(frozen=True)
class _Weight:
    """A layer's matrix. ndonnx's own `@` is slow to trace, and its branch hides shapes."""

    matrix: Array

    def __rmatmul__(self, x: ndx.Array) -> ndx.Array:
        return ndx.asarray(onnx_ops.matmul(x.unwrap_spox(), onnx_ops.const(self.matrix)))


def _constant(node: Any) -> Any:
    if not isinstance(node, MLP):
        return ndx.asarray(node)
    weights, biases = map(_Weight, node.weights), map(ndx.asarray, node.biases)
    return replace(node, weights=tuple(weights), biases=tuple(biases))


def _name(part: Part) -> str:
    return ".".join(map(str, ("obs", *part.path)))


def _argument(part: Part) -> ndx.Array:
    dtype = ndx.int64 if part.categories else ndx.float64 if part.centre else ndx.float32
    return ndx.argument(shape=("batch", *part.shape), dtype=dtype)


def _flatten(part: Part, values: ndx.Array) -> ndx.Array:
    if part.categories:
        entries, stands_for = part.columns
        first, last = map(ndx.asarray, part.span[:, entries])
        each = ndx.take(ndx.reshape(values, (-1, part.span.shape[1])), ndx.asarray(entries), axis=1)
        hot = ndx.astype(each == ndx.asarray(stands_for), ndx.float32)
        return ndx.where((each >= first) & (each <= last), hot, ndx.nan)
    rows = values if len(part.shape) == 1 else ndx.reshape(values, (-1, part.size))
    return (
        ndx.astype(rows - ndx.asarray(np.array(part.centre)), ndx.float32) if part.centre else rows
    )
