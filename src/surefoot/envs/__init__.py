"""Simulators: known tasks, the batched interface and rollouts. Importing it registers ours."""

import gymnasium as gym

from surefoot.envs import samples as samples

for _name in ("Gridworld", "MirroredGridworld"):
    gym.register(f"surefoot/{_name}-v0", f"surefoot.envs.gridworld:{_name}", max_episode_steps=200)
