"""A sweep's units of work, named by what decides their outcome so that none is done twice."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from surefoot.core.options import Count, Natural, Share, option

Finite = Annotated[float, Meta(ge=-1e30, le=1e30)]
PolicyName = Literal["delivered", "ensemble", "last", "first-solved"]
Layer = dict[str, Any]
"""Settings by name, as a definition gives them."""
Names = tuple[tuple[str, ...], str]
"""Where a method's results are stored: the recipes of its runs, and its policy's key."""


@dataclass(frozen=True, kw_only=True)
class MeasureSettings:
    """What is measured, always in the real simulator and on test episodes."""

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


def digest(*parts: Any) -> str:
    """A short name for plain data, whatever the order of its keys."""
    data = msgspec.json.encode(parts, order="sorted", enc_hook=lambda array: array.tolist())
    return hashlib.sha256(data).hexdigest()[:12]


@dataclass(frozen=True)
class Training:
    """One training run, which any number of trials may share."""

    task: Layer  # `env`, `failure` and `state_space`, as names
    settings: Layer
    code: str  # a digest of Surefoot, its libraries and the user's code
    recipe: str  # a digest of the task, the code and all settings but the seed, defaults included
    format1_recipe: str
    compiled: bool
    seed: int

    @property
    def folder(self) -> str:
        """Its place in the store."""
        stem = re.sub(r"\W+", "-", self.task["env"], flags=re.ASCII)[:60]
        return f"{stem}-{self.recipe}-seed{self.seed}"


@dataclass(frozen=True)
class TrialSpec:
    """One environment, method and seed: train, perhaps build the ensemble anew, and measure."""

    env: str
    method: str
    seed: int
    task: Layer  # where it is measured
    trainings: tuple[Training, ...]
    rebuild: Layer | None
    measure: MeasureSettings
    policy_key: str  # a digest of the task, the recipes and how the ensemble is rebuilt
    code: str  # as a training's, for the task where it is measured
    format1_names: Names
    pilot: bool = False  # it looks for noise levels, on episodes of its own

    @property
    def name(self) -> str:
        """What messages call it."""
        return f"{self.env}, {self.method}, seed {self.seed}{' (noise pilot)' * self.pilot}"

    @property
    def request(self) -> str:
        """A digest of what was asked for, which no change of code or defaults alters."""
        return digest(self.task, [(run.task, run.settings) for run in self.trainings], self.rebuild)

    @property
    def names(self) -> Names:
        """What its place in the store is made from."""
        return tuple(run.recipe for run in self.trainings), self.policy_key

    def named(self, names: Names) -> "TrialSpec":
        """The same trial, as other code stored it."""
        runs = (replace(run, recipe=new) for run, new in zip(self.trainings, names[0], strict=True))
        return replace(self, trainings=tuple(runs), policy_key=names[1])

    @cached_property
    def record(self) -> str:
        """Where its outcome is stored. Labels play no part, so other sweeps find it too."""
        key = digest(self.policy_key, self.measure, self.pilot)
        return f"{self.trainings[0].folder}/trials/{key}.json"


@dataclass(frozen=True)
class Job:
    """Trials that go to one worker together, because they share runs or train as one batch."""

    trials: tuple[TrialSpec, ...]

    @property
    def trainings(self) -> list[Training]:
        """The distinct runs that they need."""
        return list({run.folder: run for trial in self.trials for run in trial.trainings}.values())
