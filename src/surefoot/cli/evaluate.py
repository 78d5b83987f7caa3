"""`surefoot evaluate`."""

from dataclasses import dataclass
from typing import Any

import tyro
from rich.console import Console

import surefoot
from surefoot.cli.flags import Common, TaskFlags, Unset, flags, keywords
from surefoot.cli.tables import episodes_table
from surefoot.core.settings import EvaluateSettings


@dataclass(kw_only=True)
class Arguments(flags(EvaluateSettings), TaskFlags, Common):  # type: ignore[misc]
    run: tyro.conf.Positional[str]
    """The run's folder."""
    noise: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """KIND:LEVEL or KIND:LEVEL,LEVEL,... for gaussian, linf, l2 or l0. May be repeated."""
    env: Unset[str] = None
    """module:factory, needed when the run did not come from a registered id."""
    vote: Unset[str] = None
    """module:function, needed when the run's vote was your own."""


def run(arguments: Arguments) -> dict[str, Any]:
    return surefoot.evaluate(**keywords(arguments))


def show(result: dict[str, Any], console: Console) -> None:
    starts = "wide starts" if result["starts"] == "uniform" else "own resets"
    where = "compiled port" if result["compiled"] else "simulator"
    title = f"Policy {result['policy']}: {result['episodes']} episodes from {starts} ({where})"
    rows = {f"{row['kind']}:{row['level']:g}": row for row in result["noise"]}
    console.print(episodes_table(title, "Noise", rows or {"none": result}))
    if result["identical"]:
        console.print("All episodes were the same one, so they give no interval.")
    if result["env_differs"]:
        console.print(result["env_differs"])
