"""`surefoot import-sb3`."""

import shlex
from dataclasses import dataclass
from typing import Any

import tyro
from rich.console import Console

import surefoot
from surefoot.cli.flags import Common, TaskFlags, Unset, flags, keywords
from surefoot.cli.tables import show_summary
from surefoot.sb3.settings import ImportSettings


@dataclass(kw_only=True)
class Arguments(flags(ImportSettings), TaskFlags, Common):  # type: ignore[misc]
    path: tyro.conf.Positional[str]
    """A model's zip, a CheckpointCallback folder, or the folder of an RL Zoo run."""
    env: str
    """The Gymnasium id that the models trained on, or module:factory."""
    out: Unset[str] = None
    """The run's folder. By default, a new one under runs/."""
    vecnormalize: Unset[str] = None
    """The last model's VecNormalize statistics, where they are not found beside it."""
    replay_buffer: Unset[str] = None
    """The last model's replay buffer, likewise; none collects a log instead."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace the run in --out."""


def run(arguments: Arguments) -> dict[str, Any]:
    return surefoot.import_sb3(**keywords(arguments)).summary


def show(result: dict[str, Any], console: Console) -> None:
    console.print(f"Imported {result['algo'].upper()}. Checkpoints: {result['checkpoints']}")
    show_summary(result, console)
    console.print(f"Next: surefoot ensemble {shlex.quote(result['run'])}", soft_wrap=True)
