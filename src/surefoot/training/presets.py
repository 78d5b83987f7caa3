"""Learner settings by algorithm and by task. The user's own always come first.

Presets hold settings alone. Unless a source is named, the values are ours.
"""

from collections.abc import Mapping
from typing import Any

from surefoot.core.options import parse
from surefoot.core.settings import Settings
from surefoot.envs.simulator import Simulator

_BY_ALGO: dict[str, dict[str, Any]] = {
    "dqn": {"batch_size": 64, "tau": 0.3, "n_steps": 4, "layer_norm": True},
    "ddpg": {"n_critics": 1, "policy_delay": 1, "target_policy_noise": 0.0},  # Lillicrap et al.
    "td3": {},
    "sac": {},
}

_BY_TASK: dict[str, dict[str, Any]] = {
    "InvertedPendulum-v5": {"algo": "ddpg"},
}


def resolve_settings(given: Mapping[str, Any], simulator: Simulator) -> Settings:
    """The user's settings, over the task's preset, over the algorithm's defaults."""
    given = {name: value for name, value in given.items() if value is not None}
    asked = parse(Settings, given)
    preset = _BY_TASK.get(simulator.record.name, {}) if asked.presets else {}
    algo = (
        given.get("algo") or preset.get("algo") or ("dqn" if simulator.spaces.discrete else "sac")
    )
    if preset.get("algo", algo) != algo:
        preset = {}  # it was tuned for another learner
    by_budget = {"learning_starts": min(asked.steps // 20, 1000)}
    if "target_update_interval" in given and algo == "dqn":
        given = {"tau": 1.0} | given  # as in SB3, such an interval means a full copy
    cap = {"algo": algo, "episode_cap": simulator.record.episode_cap}
    return parse(Settings, by_budget | _BY_ALGO[algo] | preset | given | cap)
