"""The options that decide how checkpoints become one policy."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from surefoot.core.options import Count, Natural, NonNegative, Seed, Share, option

Selection = Literal["auto", "all", "diversity", "best", "random", "custom"]
VoteName = Literal[
    "auto", "critic", "majority", "average", "state-risk", "action-risk", "weights", "custom"
]


@dataclass(frozen=True, kw_only=True)
class SimulatorSettings:
    """Which simulator takes the steps."""

    compiled: bool = option(True, "Let a JAX environment stand in for a task that has one.")
    n_envs: Annotated[int, Meta(ge=1, le=256)] = option(
        1, "Copies of the simulator that step at once, each in a process."
    )


@dataclass(frozen=True, kw_only=True)
class RiskSettings:
    """How the probability of failure is defined and calibrated."""

    horizon: Annotated[int, Meta(ge=1, le=10_000)] = option(20, "H: risk is failure this soon.")
    calibration_steps: Annotated[int, Meta(ge=0, le=10**7)] | None = option(
        None, "Steps reserved for calibrating the risk; 0 states none. Unset: 5% of the budget."
    )


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings(RiskSettings):
    """How checkpoints become one policy."""

    ensemble: Literal["critic", "paper", "none"] = option("critic", "How checkpoints vote.")
    selection: Selection = option(
        "auto", "all, diversity, best, random or module:function. auto follows the method."
    )
    vote: VoteName = option(
        "auto", "critic, majority, average, state-risk, action-risk, weights or module:function."
    )
    ensemble_size: Annotated[int, Meta(ge=1, le=1000)] = option(4, "K: members in a subset.")
    validated_subsets: Annotated[int, Meta(ge=1, le=10_000)] = option(
        50, "M: how many subsets are tried in the environment."
    )
    validation_episodes: Annotated[int, Meta(ge=1, le=100)] = option(
        5, "Episodes for each subset that is not dropped."
    )
    exhaustive: bool = option(False, "Give every subset all its episodes: drop none early.")
    race: bool = option(True, "Race the ensemble against the last checkpoint before delivering.")
    validation_steps: Natural | None = option(
        None,
        "Steps for validation and the race. Unset: a tenth of the budget, up to 5,000, for the "
        "race; where subsets are validated, a fifth more in `train` or their need in `ensemble`.",
    )
    risk_model: Literal["network", "table"] = option(
        "network", "What the risk votes learn. A table needs whole-numbered observations."
    )
    risk_updates: Annotated[int, Meta(ge=1, le=100_000)] = option(
        1500, "Gradient steps that fit each member's risk network."
    )
    critic_updates: Annotated[int, Meta(ge=1, le=1_000_000)] = option(
        3000, "Gradient steps that fit the vote's critic."
    )
    rehearsal: bool = option(True, "Choose the favourite by episodes in a model of the log.")
    switch_margin: NonNegative | None = option(
        None,
        "Favour the last checkpoint by this much; 0 is the plain critic vote. Unset: a "
        "model of the log picks the member that acts or, failing that, the critic's error decides.",
    )
    risk_gamma: Annotated[float, Meta(ge=0, lt=1)] = option(0.98, "The discount on failures.")
    risk_tolerance: Share = option(0.01, "Members this close to the lowest risk compete on value.")


@dataclass(frozen=True, kw_only=True)
class RebuildSettings(SimulatorSettings, EnsembleSettings):
    """How stored runs get a new ensemble."""

    as_of: Count | None = option(None, "Use only what existed at this step of training.")
    seed: Seed = option(0, "Decides the fits and the starts. Unset: the run's own.")
