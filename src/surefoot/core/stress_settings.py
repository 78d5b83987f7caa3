"""The options of `stress` and `replay`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from surefoot.core.options import Count, Natural, Seed, option
from surefoot.core.settings import PerturbSettings


@dataclass(frozen=True, kw_only=True)
class StressSettings(PerturbSettings):
    """How a controller is tried, and what it must show."""

    max_failure_rate: Annotated[float, Meta(ge=1e-5, lt=1)] | None = option(
        None, "Pass only once fewer episodes than this share are shown to fail."
    )
    min_return: Annotated[float, Meta(ge=-1e30, le=1e30)] | None = option(
        None, "Pass only once the mean return is shown to be above this."
    )
    kinds: tuple[str, ...] = option(
        ("all",), "The perturbations whose breaking points to find: all that apply, some, or none."
    )
    steps: Count | None = option(None, "The most steps to take. The limits have first claim.")
    policy: int | str = option("delivered", "delivered, ensemble, last or a checkpoint's index.")
    seed: Seed = option(0, "Decides the starts and the disturbances.")
    episode_cap: Count | None = option(None, "Longest episode. Unset: the run's or the task's.")
    compiled: bool = option(True, "Let a JAX environment stand in for a task that has one.")
    n_envs: Annotated[int, Meta(ge=1, le=256)] | None = option(
        None, "Processes. Unset: one for each core if the simulator is safe to copy, else one."
    )


@dataclass(frozen=True, kw_only=True)
class ReplaySettings:
    """Which failure is shown, and how."""

    failure: Natural = option(0, "Its place in the list of failures, from 0.")
    source: Literal["stress", "evaluate", "train"] | None = option(
        None, "Which of a run's lists. Unset: the latest."
    )
    video: bool = option(True, "Film the last seconds, where the simulator renders.")
