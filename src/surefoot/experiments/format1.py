"""The names that the first release gave to a sweep's runs, so that its folders still open.

They are digests of settings as that release resolved them. `format1.json` holds its defaults.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from surefoot.envs.simulator import Simulator
from surefoot.experiments.definition import TRAIN_KEYS, parse_rebuild, parse_settings
from surefoot.experiments.trials import Layer, digest

_AS_THEN = {"caution": 0, "sensor_noise": 0, "eval_episodes": None, "tensorboard": None}


@cache
def _defaults() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("format1.json").read_bytes())


def recipe(task: Layer, layer: Layer, simulator: Simulator) -> str:
    """A training's name. A setting that did not exist then gives a name that no run has."""
    then, parsed = _defaults(), parse_settings(layer)
    given = {
        key: layer[key] if key == "starts" else getattr(parsed, key)
        for key in set(layer) & TRAIN_KEYS
        if layer[key] is not None
        and not (key in _AS_THEN and _AS_THEN[key] in (None, getattr(parsed, key)))
    }
    usual = then["training"] | then["guard"] | then["vote"] | {"ensemble": "critic"}
    steps, cap = given.get("steps", usual["steps"]), simulator.record.episode_cap
    preset = then["by_task"].get(simulator.record.name, {}) if given.get("presets", True) else {}
    algo = given.get("algo") or preset.get("algo", "dqn" if simulator.spaces.discrete else "sac")
    preset = dict(preset) if preset.get("algo") == algo else {}
    if preset.get("learning_starts", 0) > steps // 4:
        del preset["learning_starts"]
    horizon = max(min(cap / 3, steps / 100, 1000 / 3), 100)
    usual["learning_starts"], usual["gamma"] = min(steps // 20, 1000), round(1 - 1 / horizon, 4)
    usual["n_steps"] = max(round(horizon / 55), 3)
    if not given.keys() & {"train_freq", "gradient_steps"}:
        usual["gradient_steps"] = min(max(16_000 // steps, 1), 2 if algo == "dqn" else 8)
        usual["train_freq"] = 1 if steps < 50_000 or algo == "dqn" else 2
    if "target_update_interval" in given and algo == "dqn":
        given.setdefault("tau", 1.0)
    settings = usual | then["by_algo"][algo] | preset | given | {"algo": algo, "episode_cap": cap}
    unused = {"presets", *(then["vote"] if settings["ensemble"] == "none" else ())}
    return digest(task, {key: value for key, value in settings.items() if key not in unused})


def policy_key(task: Layer, recipes: Sequence[str], rebuild: Mapping[str, Any] | None) -> str:
    """The name of a policy that is delivered by some runs, or rebuilt from them."""
    if rebuild is None:
        return digest(task, recipes, None)
    parsed = parse_rebuild(rebuild)  # only the settings that were given entered the name
    keys = ["ensemble" if k == "method" else k for k, v in rebuild.items() if v is not None]
    return digest(task, recipes, {key: getattr(parsed, key) for key in keys})
