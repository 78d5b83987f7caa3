"""The options that decide how a sweep measures each policy."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from surefoot.core.options import Count, Natural, Share, option

Finite = Annotated[float, Meta(ge=-1e30, le=1e30)]
PolicyName = Literal["delivered", "ensemble", "last", "first-solved"]


@dataclass(frozen=True, kw_only=True)
class MeasureSettings:
    """What is measured, always in the real simulator and on episodes that chose nothing."""

    policy: PolicyName | int = option("delivered", "Which of the run's policies is measured.")
    episodes: Count = option(20, "Fresh episodes for each policy.")
    starts: Literal["env", "uniform"] = option("env", "The environment's resets, or wide starts.")
    threshold: Finite | None = option(None, "The mean return that counts as solved.")
    steps_to_threshold: bool = option(False, "Find the first checkpoint that reaches it.")
    curve: Natural = option(0, "Points on the learning curve.")
    checkpoint_episodes: Count | None = option(
        None, "Episodes for a point on the curve, and for a first look at a checkpoint."
    )
    noise: tuple[str, ...] = option((), "KIND:LEVEL,... in spreads, or KIND to let a pilot choose.")
    noise_episodes: Count = option(20, "Episodes at each noise level.")
    noise_levels: Annotated[int, Meta(ge=1, le=100)] = option(4, "Levels that a pilot chooses.")
    pilot_seeds: Annotated[int, Meta(ge=1, le=100)] = option(3, "Baseline runs in that pilot.")
    risk_episodes: Natural = option(0, "Short episodes that score the stated probability.")
    miss_rate: Share | None = option(None, "The share of failures that may go unannounced.")
    subsets: bool = option(False, "Keep each validated subset's diversity and return.")
    failure_map: bool = option(False, "Gridworlds: map the cells from which the policy fails.")
