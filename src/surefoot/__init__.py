"""Surefoot turns one short training run into a control policy that does not fall over."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from surefoot.core.errors import SurefootError as SurefootError
    from surefoot.core.state_space import StateSpace as StateSpace
    from surefoot.ensemble.rebuild import build_ensemble as build_ensemble
    from surefoot.envs.diagnosis import check as check
    from surefoot.envs.task import Task as Task
    from surefoot.evaluation.evaluate import evaluate as evaluate
    from surefoot.evaluation.quality import risk_quality as risk_quality
    from surefoot.evaluation.stress import stress as stress
    from surefoot.experiments.sweeps import reproduce as reproduce
    from surefoot.experiments.sweeps import sweep as sweep
    from surefoot.policies.export import export as export
    from surefoot.policies.policy import Decision as Decision
    from surefoot.policies.policy import Policy as Policy
    from surefoot.policies.policy import load as load
    from surefoot.report.replay import replay as replay
    from surefoot.report.writing import write_report as write_report
    from surefoot.runs.run import Run as Run
    from surefoot.sb3.importing import import_sb3 as import_sb3
    from surefoot.training.train import train as train

# Names are imported on first use, because JAX takes a second and `--help` should not.
_HOMES = {
    "Decision": "policies.policy",
    "Policy": "policies.policy",
    "Run": "runs.run",
    "StateSpace": "core.state_space",
    "SurefootError": "core.errors",
    "Task": "envs.task",
    "build_ensemble": "ensemble.rebuild",
    "check": "envs.diagnosis",
    "evaluate": "evaluation.evaluate",
    "export": "policies.export",
    "import_sb3": "sb3.importing",
    "load": "policies.policy",
    "risk_quality": "evaluation.quality",
    "replay": "report.replay",
    "reproduce": "experiments.sweeps",
    "stress": "evaluation.stress",
    "sweep": "experiments.sweeps",
    "train": "training.train",
    "write_report": "report.writing",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"surefoot.{_HOMES[name]}"), name)
    if name in ("ensemble", "envs", "report", "sb3", "starts"):
        return importlib.import_module(f"surefoot.{name}")
    raise AttributeError(f"module 'surefoot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
