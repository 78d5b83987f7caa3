"""Reading what format 1 stored otherwise: its settings, its models and its learner's state."""

import re
from collections.abc import Mapping
from typing import Any

from surefoot.core.arrays import Array
from surefoot.core.results import ALONE

# Format 1 named models after the Python classes of its day, and arrays after their attributes.
_KINDS = {"Forecast": "safety-critic", "Guard": "calibrated-risk", "OwnVote": "custom-vote"}
_FIELDS = {"forecast": "critic", "seats": "members", "rehearsed": "model_based"}
_ATTRIBUTE_ORDER = (
    *("learning", "state", "net", "nets", "target", "targets", "log_weight", "moments", "critics"),
    *("weights", "biases", "count", "mu", "nu", "mean", "squares", "loss", "acting", "start_seed"),
    *("start_state", "steps_left", "chosen", "score", "cut", "seed", "generator"),
)


def upgraded_model(
    node: dict[str, Any], tensors: Mapping[str, Array]
) -> tuple[str, dict[str, Any]]:
    """The kind and the fields of one model in an outline, whichever format wrote it."""
    if "kind" in node:
        return node["kind"], node["fields"]
    kind = _KINDS.get(node["type"]) or re.sub("(?<=[a-z])(?=[A-Z])", "-", node["type"]).lower()
    fields = {_FIELDS.get(name, name): value for name, value in node["fields"].items()}
    if kind == "critic-vote":  # each member had a bonus, which was 0 for all but the favourite
        bonus = tensors[fields.pop("bonus")["tensor"]]
        margin = float(bonus.max())
        fields |= {"favourite": int(bonus.argmax()), "margin": None if margin >= ALONE else margin}
    return kind, fields


def upgraded_resume(tensors: dict[str, Array]) -> dict[str, Array]:
    """A learner's state with numbered arrays. Format 1 had `.memory.learning.loss` and the like."""
    if ".block" not in tensors:
        return tensors
    groups: dict[str, list[tuple[list[int], str]]] = {}
    for name in tensors:
        group, *path = re.findall(r"\w+", name) or [""]
        if all(step.isdecimal() or step in _ATTRIBUTE_ORDER for step in path):  # else now unused
            place = [
                int(step) if step.isdecimal() else _ATTRIBUTE_ORDER.index(step) for step in path
            ]
            groups.setdefault(group, []).append((place, name))
    return {
        f"{group}.{index}": tensors[name]
        for group, places in groups.items()
        for index, (_, name) in enumerate(sorted(places))
    }


def as_trained(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings, with what it did about those that did not yet exist."""
    if "atoms" in stored:
        return dict(stored)
    absent = dict.fromkeys(("caution", "sensor_noise", "average_steps", "push_rate"), 0)
    absent |= {"atoms": 1, "weight_norm": False, "final_learning_share": 1, "target_entropy": -1}
    # These were stored, but only some learners read them.
    ignored = {"policy_delay": 1} if stored.get("algo") == "sac" else {}
    ignored |= {"target_update_interval": 1} if stored.get("algo") != "dqn" else {}
    return absent | {"critic_arch": stored.get("net_arch")} | dict(stored) | ignored
