"""Learner settings by algorithm and by task. The user's own always come first.

Presets hold settings alone. Unless a source is named, the values are ours.
"""

from collections.abc import Mapping
from typing import Any

from surefoot.core.options import parse
from surefoot.core.settings import Settings
from surefoot.envs.simulator import Simulator

_FEWEST_UPDATES = 16_000  # a short run learns more from each step
_LONG_RUN = 50_000

_BY_ALGO: dict[str, dict[str, Any]] = {
    "dqn": {"batch_size": 64, "tau": 0.3, "n_steps": 4},
    "ddpg": {"n_critics": 1, "policy_delay": 1, "target_policy_noise": 0.0},  # Lillicrap et al.
    "td3": {},
    "sac": {},
}

_BY_TASK: dict[str, dict[str, Any]] = {
    # Braking before the track's end takes a long view, and keeps needing exploration to be found.
    "CartPole-v1": {
        "algo": "dqn",
        "gamma": 0.996,
        "n_steps": 3,
        "exploration_final_eps": 0.3,
        "learning_rate": 2e-3,
        "tau": 0.1,
    },
    "InvertedPendulum-v5": {
        "algo": "ddpg",
        "batch_size": 64,
        "tau": 0.05,
        "gamma": 0.99,
        "n_steps": 3,
    },
    "MountainCarContinuous-v0": {"algo": "sac", "batch_size": 64, "gradient_steps": 1},
    "Pendulum-v1": {
        "algo": "sac",
        "batch_size": 64,
        "gamma": 0.98,
        "n_steps": 1,
        "learning_rate": 2e-3,
        "learning_starts": 25,
        "ent_coef": "auto",
    },
    # A stroke pays off over hundreds of steps: at a discount of 0.99 the swimmer only lunges once.
    "Swimmer-v5": {
        "algo": "sac",
        "gamma": 0.999,
        "n_steps": 10,
        "tau": 0.02,
        "train_freq": 4,
        "gradient_steps": 1,
        "learning_starts": 2000,
        "layer_norm": False,
    },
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
    by_budget = _by_budget(algo, asked.steps, simulator.record.episode_cap, given)
    if preset.get("learning_starts", 0) > asked.steps // 4:
        preset = preset | {"learning_starts": by_budget["learning_starts"]}
    if "target_update_interval" in given and algo == "dqn":
        given = {"tau": 1.0} | given  # as in SB3, such an interval means a full copy
    cap = {"algo": algo, "episode_cap": simulator.record.episode_cap}
    return parse(Settings, by_budget | _BY_ALGO[algo] | preset | given | cap)


def as_trained(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings, with what it did about those that did not yet exist."""
    return {"caution": 0.0, "sensor_noise": 0.0} | dict(stored)


def _by_budget(algo: str, steps: int, episode_cap: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """What follows from the size of the job, for tasks that have no preset."""
    # A longer horizon sees falls coming, but takes more data and longer sums to learn.
    horizon = max(min(episode_cap / 3, steps / 100, 1000 / 3), 100)
    settings = {
        "learning_starts": min(steps // 20, 1000),
        "gamma": round(1 - 1 / horizon, 4),
        "n_steps": max(round(horizon / 55), 3),
    }
    if not given.keys() & {"train_freq", "gradient_steps"}:
        settings["gradient_steps"] = min(
            max(_FEWEST_UPDATES // steps, 1), 2 if algo == "dqn" else 8
        )
        settings["train_freq"] = 1 if steps < _LONG_RUN or algo == "dqn" else 2
    return settings
