"""Simulators: known tasks, compiled ports, the gridworlds and the Gymnasium adapter."""

import gymnasium as gym

from surefoot.envs import samples as samples

for _name in ("Gridworld", "MirroredGridworld"):
    gym.register(f"surefoot/{_name}-v0", f"surefoot.envs.gridworld:{_name}", max_episode_steps=200)
