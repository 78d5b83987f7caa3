"""`surefoot report`."""

from dataclasses import dataclass
from typing import Any

import tyro
from rich.console import Console

import surefoot
from surefoot.cli.flags import Common, TaskFlags, Unset, flags, keywords
from surefoot.core.report_settings import ReportSettings


@dataclass(kw_only=True)
class Arguments(flags(ReportSettings), TaskFlags, Common):  # type: ignore[misc]
    paths: tyro.conf.Positional[list[str]]
    """The folders of runs or sweeps."""
    out: str = "report.html"
    """The page's file. Only an earlier page is replaced."""
    env: Unset[str] = None
    """module:factory, for fresh episodes when the runs did not come from a registered id."""


def run(arguments: Arguments) -> dict[str, Any]:
    return surefoot.write_report(**keywords(arguments))


def show(result: dict[str, Any], console: Console) -> None:
    for section in result["sections"]:
        console.print(f"{section['title']}: {len(section['figures'])} figures")
        for reason in section["missing"]:
            console.print(f"  Not shown: {reason}", style="dim")
    console.print(f"Fresh episodes took {result['steps']:,} steps, which chose nothing.")
    console.print(f"The page is {result['out']}", soft_wrap=True)
