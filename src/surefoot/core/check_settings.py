"""The options of `surefoot check`."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from surefoot.core.options import Count, Seed, option


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    """How long a simulator is tried."""

    steps: Annotated[int, Meta(ge=200, le=10**6)] = option(5000, "The most steps to take.")
    seed: Seed = option(0, "Decides the starts and the random actions.")
    episode_cap: Count | None = option(None, "Longest episode. Unset: the environment's limit.")
