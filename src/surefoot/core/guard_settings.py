"""The options of the guardrails."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from surefoot.core.options import Natural, option


@dataclass(frozen=True, kw_only=True)
class GuardSettings:
    """How the probability of failure is defined and calibrated."""

    horizon: Annotated[int, Meta(ge=1, le=10_000)] = option(20, "H: risk is failure this soon.")
    calibration_steps: Natural | None = option(None, "Steps reserved for calibrating the risk.")
