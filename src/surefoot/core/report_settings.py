"""The options of `surefoot report`."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from surefoot.core.options import Natural, Seed, option


@dataclass(frozen=True, kw_only=True)
class ReportSettings:
    """How much a report may compute beyond what a run stores."""

    steps: Annotated[int, Meta(ge=0, le=10**8)] = option(
        200_000, "The most simulator steps for each run's figures; 0 takes none."
    )
    episodes: Annotated[int, Meta(ge=1, le=1000)] = option(
        5, "Episodes for each point of a learning curve."
    )
    refits: Annotated[int, Meta(ge=0, le=20)] = option(
        3, "At how many earlier steps the ensemble is fitted again for its curve."
    )
    axes: tuple[Natural, Natural] | None = option(
        None, "The two coordinates of maps. Unset: those that say most about each map."
    )
    seed: Seed = option(0, "Decides the starts.")
    tensorboard: bool = option(False, "Also write each run's metrics as CSV and for TensorBoard.")
