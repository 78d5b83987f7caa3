"""The options of the guardrails."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from surefoot.core.options import Count, Seed, Share, option

MissRate = Annotated[float, Meta(gt=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class GuardSettings:
    """How the probability of failure is defined and calibrated."""

    horizon: Annotated[int, Meta(ge=1, le=10_000)] = option(20, "H: risk is failure this soon.")
    calibration_steps: Annotated[int, Meta(ge=0, le=10**7)] | None = option(
        None, "Steps reserved for calibrating the risk; 0 states none. Unset: 5% of the budget."
    )


@dataclass(frozen=True, kw_only=True)
class AlarmSettings:
    """When a loaded policy escalates."""

    threshold: Share | None = option(None, "Escalate where the risk is at least this.")
    miss_rate: MissRate | None = option(None, "The share of failures that may go unannounced.")
    notice: Count = option(1, "With miss_rate: an announcement must come this many steps ahead.")
    log_size: Count = option(1000, "How many of the latest hand-overs are kept.")


@dataclass(frozen=True, kw_only=True)
class QualitySettings:
    """How the stated probability is tested."""

    episodes: Annotated[int, Meta(ge=1, le=10**6)] = option(2000, "Fresh short episodes.")
    seed: Seed = option(0, "Decides the starts, and which decision of each episode is scored.")
    compiled: bool = option(True, "Let a compiled port stand in for an environment that has one.")
