"""Finding the sensors whose changes are too small, beside their offset, for float32."""

from dataclasses import replace

import numpy as np

from surefoot.core.arrays import stream
from surefoot.envs.quick_check import random_actions
from surefoot.envs.simulator import Simulator

_RESETS = 3
_STEPS = 8


def centre_sensors(simulator: Simulator) -> None:
    """Give a new run's simulator its centre. The resets and steps go to the simulator's counts.

    Only a space of float64 or of large integers is looked at. Steps are taken only where resets
    alone do not show that a coordinate moves enough.
    """
    spaces = simulator.spaces
    if simulator.replayable or not spaces.precise.any():
        return
    probe = replace(simulator, failure=None)
    probe.spaces = near = spaces.centred_at(probe.reset(0))  # so that what follows keeps its digits
    seen = [near.centre + probe.reset(seed) for seed in range(_RESETS)]
    if spaces.needs_centre(np.array(seen)).any():
        for action in random_actions(probe, _STEPS, stream(0, "centre")):
            outcome = probe.step(action)
            seen.append(near.centre + outcome.next_obs)
            if outcome.terminated or outcome.truncated:
                break
    simulator.spaces = spaces.centred_on(np.array(seen))
    simulator.steps += probe.steps
    simulator.resets += probe.resets
