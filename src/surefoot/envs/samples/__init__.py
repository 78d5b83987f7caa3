"""Four small simulators of different kinds, for which Surefoot has no presets.

Each is a plain Gymnasium environment that declares its own `failure_rule` and `state_space`.
"""

import gymnasium as gym

for _name, _limit in {"Reactor": 200, "Crosswind": 500, "Minefield": 200, "Crane": 300}.items():
    gym.register(
        f"surefoot/{_name}-v0", f"{__name__}.{_name.lower()}:{_name}", max_episode_steps=_limit
    )
