"""`surefoot ensemble`."""

from dataclasses import dataclass
from typing import Any, Literal

import tyro
from rich.console import Console

import surefoot
from surefoot.cli.flags import Common, TaskFlags, Unset, flags, keywords
from surefoot.cli.tables import show_summary
from surefoot.core.ensemble_settings import RebuildSettings

_Settings = flags(RebuildSettings, without=("ensemble",))


@dataclass(kw_only=True)
class Arguments(_Settings, TaskFlags, Common):  # type: ignore[misc,valid-type]
    runs: tyro.conf.Positional[tuple[str, ...]]
    """The folder of one run, or of several to join."""
    method: Literal["critic", "paper", "none"] = "critic"
    """The critic vote, ENDURE as published, or the last checkpoint alone."""
    out: Unset[str] = None
    """A folder for a new run. Without it, the run is changed in place."""
    env: Unset[str] = None
    """module:factory, needed when the run did not come from a registered id."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace the run in that folder."""


def run(arguments: Arguments) -> dict[str, Any]:
    from surefoot.report.writing import leave_report

    built = surefoot.build_ensemble(**keywords(arguments))
    leave_report(built, tensorboard=False)
    return built.summary


def show(summary: dict[str, Any], console: Console) -> None:
    show_summary(summary, console)
    if summary["members"]:
        console.print(
            f"Members: checkpoints {', '.join(map(str, summary['members']))} "
            f"(selection: {summary['selection']}; vote: {summary['vote']})."
        )
    if summary["subsets_ranked"] or summary["subsets_validated"]:
        console.print(
            f"Subsets: {summary['subsets_ranked']:,} ranked by diversity, "
            f"{summary['subsets_validated']:,} validated."
        )
