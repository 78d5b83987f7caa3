"""A sweep's units of work, named by what decides their outcome so that none is done twice."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from surefoot.experiments.measure_settings import MeasureSettings


def digest(*parts: Any) -> str:
    """A short name for plain data, whatever the order of its keys."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:12]


@dataclass(frozen=True)
class Training:
    """One training run, which any number of trials may share."""

    task: dict[str, Any]  # `env`, `failure` and `state_space`, as names
    settings: dict[str, Any]
    recipe: str  # a digest of the task and of all settings but the seed, defaults included
    compiled: bool
    seed: int

    @property
    def folder(self) -> str:
        """Its place in the store."""
        stem = re.sub(r"\W+", "-", self.task["env"], flags=re.ASCII)[:60]
        return f"{stem}-{self.recipe}-seed{self.seed}"


@dataclass(frozen=True)
class Trial:
    """One environment, method and seed: train, perhaps build the ensemble anew, and measure."""

    env: str
    method: str
    seed: int
    task: dict[str, Any]  # where it is measured
    trainings: tuple[Training, ...]
    rebuild: dict[str, Any] | None
    measure: MeasureSettings
    policy_key: str  # a digest of the task, the recipes and how the ensemble is rebuilt
    pilot: bool = False  # it looks for noise levels, on episodes of its own

    @property
    def name(self) -> str:
        """What messages call it."""
        return f"{self.env}, {self.method}, seed {self.seed}{' (noise pilot)' * self.pilot}"

    @cached_property
    def record(self) -> str:
        """Where its outcome is stored. Labels play no part, so other sweeps find it too."""
        key = digest(self.policy_key, self.measure, self.pilot)
        return f"{self.trainings[0].folder}/trials/{key}.json"


@dataclass(frozen=True)
class Job:
    """Trials that go to one worker together, because they share runs or train as one batch."""

    trials: tuple[Trial, ...]

    @property
    def trainings(self) -> list[Training]:
        """The distinct runs that they need."""
        return list({run.folder: run for trial in self.trials for run in trial.trainings}.values())
