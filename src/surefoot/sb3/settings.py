"""The options of the recorder and of the import."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from surefoot.core.options import Count, Natural, Seed, option

MOST_CHECKPOINTS = 1000
Checkpoints = Annotated[int, Meta(ge=1, le=MOST_CHECKPOINTS)]


@dataclass(frozen=True, kw_only=True)
class RecorderSettings:
    """When the recorder keeps a checkpoint."""

    checkpoints: Checkpoints = option(20, "How many to keep in each call of `learn`, at most.")
    checkpoint_every: Count | None = option(None, "Environment steps between them, instead.")


@dataclass(frozen=True, kw_only=True)
class ImportSettings:
    """How SB3's files become a run."""

    checkpoints: Checkpoints = option(20, "The most models to keep, evenly spread.")
    steps: Natural = option(10_000, "Steps that collect a log, where there is no replay buffer.")
    episode_cap: Count | None = option(None, "Longest episode. Unset: the environment's limit.")
    normalized: bool | None = option(
        None, "Whether VecNormalize scaled the observations. Unset: judged from the files."
    )
    seed: Seed = option(0, "Decides the collected episodes.")
