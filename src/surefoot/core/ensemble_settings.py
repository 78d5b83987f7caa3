"""The options that decide how checkpoints become one policy."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from surefoot.core.guard_settings import GuardSettings
from surefoot.core.options import Count, Natural, Share, option


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings(GuardSettings):
    """How checkpoints become one policy."""

    ensemble: Literal["critic", "paper", "none"] = option("critic", "How checkpoints vote.")
    validation_steps: Natural | None = option(
        None, "Steps reserved for validation and the race. Unset: up to a tenth of the budget."
    )
    critic_updates: Count = option(5000, "Gradient steps that fit the vote's critic.")
    risk_gamma: Annotated[float, Meta(ge=0, lt=1)] = option(0.98, "The discount on failures.")
    risk_tolerance: Share = option(0.03, "Members this close to the lowest risk compete on value.")
