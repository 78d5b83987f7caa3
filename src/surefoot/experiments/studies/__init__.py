"""The definitions that `surefoot reproduce` runs, and the environments that they name."""

from functools import partial

import gymnasium as gym

mirrored_from_left = partial(gym.make, "surefoot/MirroredGridworld-v0", start="left")
mirrored_from_right = partial(gym.make, "surefoot/MirroredGridworld-v0", start="right")
