"""`surefoot reproduce`."""

from dataclasses import dataclass
from typing import Any

import tyro
from rich.console import Console

import surefoot
from surefoot.cli import sweep
from surefoot.cli.flags import Unset, keywords


@dataclass(kw_only=True)
class Arguments(sweep.SweepFlags):
    name: tyro.conf.Positional[Unset[str]] = None
    """The study. Without it, they are listed."""
    out: str = "runs/studies"
    """Studies in one folder share their runs, and do only what is missing."""
    steps: Unset[int] = None
    """One budget for every run, in place of the study's own."""


def run(arguments: Arguments) -> dict[str, Any]:
    if arguments.name is None:
        from surefoot.experiments.definition import read_definition, study_file, study_names

        return {"studies": {n: read_definition(study_file(n))["title"] for n in study_names()}}
    return surefoot.reproduce(**keywords(arguments), progress=True)


def show(result: dict[str, Any], console: Console) -> None:
    if "studies" in result:
        for name, title in result["studies"].items():
            console.print(f"{name:<20}{title}", soft_wrap=True)
    else:
        sweep.show(result, console)
