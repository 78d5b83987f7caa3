"""Each command's flags, the function that it calls, and how its result is shown."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from rich.console import Console
from tyro.conf import Positional

import surefoot
from surefoot.cli import output, testing
from surefoot.cli.controllers import with_zips_read
from surefoot.cli.flags import Common, PlantFlags, Switch, TaskFlags, Unset, flags
from surefoot.cli.output import Result
from surefoot.core.ensemble_settings import RebuildSettings
from surefoot.core.report_settings import ReportSettings
from surefoot.core.settings import CheckSettings, EvaluateSettings, Settings
from surefoot.core.stress_settings import ReplaySettings, StressSettings
from surefoot.sb3.settings import ImportSettings

_MEASURES = ("episodes", "threshold", "steps_to_threshold", "curve", "noise")
_STATUS = {"passed": 0, "failed": 3, "undecided": 4}  # 1 is an error, and 2 a bad flag


def _judged(run: "surefoot.Run") -> Result:
    return {"verdict": asdict(run.verdict), **run.summary}


@dataclass(kw_only=True)
class Train(flags(Settings), PlantFlags, Common):  # type: ignore[misc]
    env: Positional[str]
    """A Gymnasium id, or module:factory."""
    out: Unset[str] = None
    """The run's folder. By default, a new one under runs/."""
    teacher: Unset[str] = None
    """A controller to start from: module:name, an SB3 zip or a run's folder."""
    data: Unset[tuple[str, ...]] = None
    """Logged transitions: CSV files, runs or Minari datasets."""
    resume: Switch = False
    """Go on with the run in that folder. A larger --steps extends it."""
    overwrite: Switch = False
    """Replace the run in that folder."""
    device: Unset[str] = None
    """cpu, gpu, or one of several, as in gpu:1. By default, JAX's choice."""

    show = staticmethod(output.show_summary)

    def call(self, **given: Any) -> Result:
        return _judged(surefoot.train(**with_zips_read(given), progress=True))


@dataclass(kw_only=True)
class Ensemble(flags(RebuildSettings, without=("ensemble",)), PlantFlags, Common):  # type: ignore[misc]
    runs: Positional[tuple[str, ...]]
    """The folder of one run, or of several to join."""
    method: Literal["critic", "paper", "none"] = "critic"
    """The critic vote, ENDURE as published, or the last checkpoint alone."""
    out: Unset[str] = None
    """A folder for a new run. Without it, the run is changed in place."""
    env: Unset[str] = None
    """module:factory, needed when the run did not come from a registered id."""
    overwrite: Switch = False
    """Replace the run in that folder."""

    show = staticmethod(output.show_ensemble)

    def call(self, **given: Any) -> Result:
        from surefoot.report.writing import leave_report

        leave_report(built := surefoot.build_ensemble(**given))
        return _judged(built)


@dataclass(kw_only=True)
class ControllerFlags(PlantFlags, Common):
    """What `evaluate` and `stress` share."""

    run: Positional[str]
    """A run's folder, an SB3 zip, module:name of a function or an object, or random."""
    against: Unset[tuple[str, ...]] = None
    """Other controllers, named likewise, to compare on the same episodes."""
    env: Unset[str] = None
    """A Gymnasium id or module:factory, needed unless a run came from a registered id."""
    vote: Unset[str] = None
    """module:function, needed when the run's vote was your own."""

    @property
    def declared(self) -> list[str]:
        """The flags that describe the task, as `replay` takes them."""
        given = {
            "--env": self.env,
            "--failure-rule": self.failure,
            "--state-space": self.state_space,
            "--vote": self.vote,
        }
        words = [word for flag, value in given.items() if value for word in (flag, value)]
        return [*words, *(["--parameters", *self.parameters] if self.parameters else [])]


def _tested(function: Callable[..., Any], given: dict[str, Any]) -> Result:
    """The result, which a run's report then shows too."""
    from surefoot.report.writing import leave_report

    result = function(**with_zips_read(given))
    if folder := result["setup"]["run"]:
        with suppress(OSError):  # the run may be read-only, or have no report
            had_curves = b"<svg" in Path(folder, "report.html").read_bytes()
            leave_report(surefoot.Run(folder), math.inf if had_curves else 0)
    return result


@dataclass(kw_only=True)
class Evaluate(flags(EvaluateSettings), ControllerFlags):  # type: ignore[misc]
    perturb: Unset[tuple[str, ...]] = None
    """KIND:LEVEL for each of physics, push, actuator, delay, bias or a sensor noise, together."""
    noise: Unset[tuple[str, ...]] = None
    """KIND:LEVEL,LEVEL,... for gaussian, linf, l2 or l0. Each level gets a row of its own."""

    def show(self, result: Result, console: Console) -> None:
        testing.show_evaluation(result, console, self.declared)

    def call(self, **given: Any) -> Result:
        return _tested(surefoot.evaluate, given)


@dataclass(kw_only=True)
class Stress(flags(StressSettings), ControllerFlags):  # type: ignore[misc]
    def show(self, result: Result, console: Console) -> None:
        testing.show_stress(result, console, self.declared)

    def call(self, **given: Any) -> Result:
        return _tested(surefoot.stress, given | {"progress": True})

    def status(self, result: Result) -> int:
        return _STATUS[result["verdict"]] if result["test"] else 0


@dataclass(kw_only=True)
class Replay(flags(ReplaySettings), Common):  # type: ignore[misc]
    run: Positional[str]
    """A run's folder, or a file of what evaluate or stress printed with --json."""
    out: str = "replay.html"
    """The page's file. Only an earlier page is replaced."""
    env: Unset[str] = None
    """module:factory, needed unless the environment is a registered id."""
    failure_rule: Unset[str] = None
    """module:function, needed when the failure rule was one."""
    state_space: Unset[str] = None
    """module:name of a surefoot.StateSpace, for wide starts and pushes."""
    parameters: Unset[tuple[str, ...]] = None
    """What physics scaled: attribute paths, or module:function."""
    vote: Unset[str] = None
    """module:function, needed when the run's vote was your own."""

    show = staticmethod(testing.show_replay)

    def call(self, **given: Any) -> Result:
        return surefoot.replay(**given)

    def status(self, result: Result) -> int:
        return 0 if result["exact"] else 1


@dataclass(kw_only=True)
class Report(flags(ReportSettings), PlantFlags, Common):  # type: ignore[misc]
    paths: Positional[list[str]]
    """The folders of runs or sweeps."""
    out: str = "report.html"
    """The page's file. Only an earlier page is replaced."""
    env: Unset[str] = None
    """module:factory, for fresh episodes when the runs did not come from a registered id."""

    show = staticmethod(output.show_report)

    def call(self, **given: Any) -> Result:
        return surefoot.write_report(**given)


@dataclass(kw_only=True)
class ImportSb3(flags(ImportSettings), TaskFlags, Common):  # type: ignore[misc]
    path: Positional[str]
    """A model's zip, a CheckpointCallback folder, or the folder of an RL Zoo run."""
    env: str
    """The Gymnasium id that the models trained on, or module:factory."""
    out: Unset[str] = None
    """The run's folder. By default, a new one under runs/."""
    vecnormalize: Unset[str] = None
    """The last model's VecNormalize statistics, where they are not found beside it."""
    replay_buffer: Unset[str] = None
    """The last model's replay buffer, likewise; none collects a log instead."""
    overwrite: Switch = False
    """Replace the run in --out."""

    show = staticmethod(output.show_imported)

    def call(self, **given: Any) -> Result:
        return _judged(surefoot.import_sb3(**given))


@dataclass(kw_only=True)
class Export(Common):
    run: Positional[str]
    """The run's folder."""
    onnx: Unset[str] = None
    """Write members, normalisation, vote and risk to this file, as one graph."""
    copy: Unset[str] = None
    """Write a copy without the log to this folder, for surefoot.load."""
    overwrite: Switch = False
    """Replace the run in that folder."""

    show = staticmethod(output.show_export)

    def call(self, **given: Any) -> Result:
        return surefoot.export(**given)


@dataclass(kw_only=True)
class Check(flags(CheckSettings), TaskFlags, Common):  # type: ignore[misc]
    env: Positional[str]
    """A Gymnasium id, or module:factory."""

    show = staticmethod(output.show_findings)

    def call(self, **given: Any) -> Result:
        return surefoot.check(**given)


@dataclass(kw_only=True)
class SweepFlags(Common):
    """What `sweep` and `reproduce` share."""

    envs: Unset[tuple[str, ...]] = None
    """Gymnasium ids or module:factory. Where a definition has environments, some of those."""
    methods: Unset[tuple[str, ...]] = None
    """plain, default, paper, a start selector or KEY=VALUE,... Or some of a definition's."""
    seeds: Unset[int] = None
    """How many seeds of each. By default, the definition's, or 5."""
    first_seed: Unset[int] = None
    """The others follow it. By default, the definition's, or 0."""
    workers: Unset[int] = None
    """Processes on this machine. By default, one for each core."""
    scheduler: Unset[str] = None
    """The address of a Dask scheduler to run on."""
    batch: int = 1
    """Seeds of a compiled environment to train as one program."""
    quick: Switch = False
    """The definition's small size, which only shows that it runs."""
    existing: Switch = False
    """Run nothing, and show the results so far."""


@dataclass(kw_only=True)
class Sweep(flags(Settings, without=("seed", "eval_episodes")), TaskFlags, SweepFlags):  # type: ignore[misc]
    definition: Positional[Unset[str]] = None
    """A TOML file. Flags override it."""
    out: str = "runs/sweep"
    """The folder for the results. Running again there does only what is missing."""
    store: Unset[str] = None
    """The folder for the runs, which sweeps may share. By default, OUT/store."""
    baseline: Unset[str] = None
    """The method that the others are compared with. By default, the first."""
    episodes: Unset[int] = None
    """Fresh episodes that measure each policy. By default, the definition's, or 20."""
    threshold: Unset[float] = None
    """The mean return that counts as solved."""
    steps_to_threshold: Switch = False
    """Find the first checkpoint that reaches the threshold."""
    curve: Unset[int] = None
    """Points on the learning curves."""
    noise: Unset[tuple[str, ...]] = None
    """KIND:LEVEL,LEVEL,... in spreads, or KIND alone to fix the levels from the baseline."""

    show = staticmethod(output.show_sweep)

    def call(self, **given: Any) -> Result:
        measure = {name: given.pop(name) for name in _MEASURES if name in given}
        measure = {name: value for name, value in measure.items() if value is not False}
        return surefoot.sweep(**given, measure=measure, progress=True)


@dataclass(kw_only=True)
class Reproduce(SweepFlags):
    name: Positional[Unset[str]] = None
    """The study. Without it, they are listed."""
    out: str = "runs/studies"
    """Studies in one folder share their runs, and do only what is missing."""
    steps: Unset[int] = None
    """One budget for every run, in place of the study's own."""

    show = staticmethod(output.show_study)

    def call(self, **given: Any) -> Result:
        if "name" in given:
            return surefoot.reproduce(**given, progress=True)
        from surefoot.experiments.definition import read_definition, study_file, study_names

        return {"studies": {n: read_definition(study_file(n))["title"] for n in study_names()}}
