"""Calibrating the delivered policy's probability of failure."""

from surefoot.core.arrays import Array
from surefoot.core.guard_settings import GuardSettings
from surefoot.envs.simulator import Simulator
from surefoot.runs.writer import RunWriter


def calibration_reserve(settings: GuardSettings, budget: int, wanted: bool) -> int:
    """The steps set aside for calibration. `wanted`: there is an ensemble and a failure rule."""
    return settings.calibration_steps or 0


def calibrate(
    writer: RunWriter,
    settings: GuardSettings,
    simulator: Simulator | None,
    steps: int,
    seed: int,
    visited: Array,
) -> None:
    """Give the policy that the run now delivers its risk model, or record why it has none."""
