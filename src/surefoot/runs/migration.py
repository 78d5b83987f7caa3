"""Reading the settings of a format-1 run, which was trained before some of them existed."""

from collections.abc import Mapping
from typing import Any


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
