"""The levels at which `stress` tries each kind of perturbation."""

import math

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.breaking import Scale
from surefoot.core.conditions import HIGHEST, NOISES
from surefoot.envs.deviations import Deviations
from surefoot.envs.perturbations import why_not
from surefoot.envs.simulator import Simulator

ORDINARY = {
    "delay": 1,
    "physics": 0.1,
    "actuator": 0.1,
    "push": 0.2,
    "bias": 0.1,
    "gaussian": 0.1,  # the noises' are in deviations, and l2's is for each coordinate
    "linf": 0.2,
    "l2": 0.1,
    "l0": 0.01,
}
"""A level that a real machine may well have. Searches begin near it, and it ranks the kinds."""

WITHOUT_UNITS = {"delay", "actuator", "physics"}
_RANGE = 100  # times the ordinary level, up and down
_LONGEST_DELAY = 32


def scale_of(kind: str, simulator: Simulator, units: Deviations | None) -> Scale | str:
    """The kind's levels, or why it cannot be tried."""
    if reason := why_not(kind, simulator):
        return reason
    if kind == "delay":
        return Scale(1, 1, _LONGEST_DELAY, whole=True)
    ordinary, finest = ORDINARY[kind], 1.0
    if units and kind not in WITHOUT_UNITS:
        varying = _varying(units.state if kind == "push" else units.obs * simulator.spaces.sensed)
        if not varying.any():
            return "It is measured in deviations, and nothing was seen to vary."
        if kind in NOISES and kind != "l0":
            spreads = units.obs[varying] / units.noise[varying]  # in the level's own units
            typical = math.exp(np.log(spreads).mean())
            ordinary *= typical * (math.sqrt(len(spreads) + 2) if kind == "l2" else 1)
            finest = float(spreads.min()) / typical
    return Scale(ordinary * finest / _RANGE, ordinary, min(ordinary * _RANGE, HIGHEST[kind]))


def _varying(deviations: Array) -> Array:
    """Rounding leaves a constant with a tiny deviation."""
    return deviations > 1e-9 * deviations.max(initial=0)
