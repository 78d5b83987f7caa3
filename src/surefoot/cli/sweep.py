"""`surefoot sweep`."""

from dataclasses import dataclass
from typing import Any

import tyro
from rich import box
from rich.console import Console
from rich.table import Table

import surefoot
from surefoot.cli.flags import Common, TaskFlags, Unset, flags, keywords
from surefoot.core.settings import Settings

_MEASURES = ("episodes", "threshold", "steps_to_threshold", "curve", "noise")
_FAILURES_SHOWN = 20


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
    quick: tyro.conf.FlagCreatePairsOff[bool] = False
    """The definition's small size, which only shows that it runs."""
    existing: tyro.conf.FlagCreatePairsOff[bool] = False
    """Run nothing, and show the results so far."""


@dataclass(kw_only=True)
class Arguments(flags(Settings, without=("seed", "eval_episodes")), TaskFlags, SweepFlags):  # type: ignore[misc]
    definition: tyro.conf.Positional[Unset[str]] = None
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
    steps_to_threshold: tyro.conf.FlagCreatePairsOff[bool] = False
    """Find the first checkpoint that reaches the threshold."""
    curve: Unset[int] = None
    """Points on the learning curves."""
    noise: Unset[tuple[str, ...]] = None
    """KIND:LEVEL,LEVEL,... in spreads, or KIND alone to fix the levels from the baseline."""


def run(arguments: Arguments) -> dict[str, Any]:
    given = keywords(arguments)
    measure = {name: given.pop(name) for name in _MEASURES if name in given}
    measure = {name: value for name, value in measure.items() if value is not False}
    return surefoot.sweep(**given, measure=measure, progress=True)


def show(result: dict[str, Any], console: Console) -> None:
    if not console.is_terminal:
        console.width = 200  # a file has room for whole rows
    console.print(f"{result['title']}\n", style="bold")
    for given in result["tables"]:
        console.print(given["title"], style="italic")
        table = Table(*given["columns"], box=box.SIMPLE)
        for column in table.columns:
            column.overflow = "fold"
        for row in given["rows"]:
            table.add_row(*row)
        console.print(table)
    for failure in result["failed"][:_FAILURES_SHOWN]:
        console.print(f"Failed: {failure['name']}: {failure['error']}", soft_wrap=True)
    for note in result["notes"]:
        console.print(f"Note: {note}", soft_wrap=True)
    if left := len(result["failed"]) + result["missing"]:
        console.print(f"{left:,} trials have no result. Running the sweep does what is missing.")
    console.print(f"The results are in {result['out']}", soft_wrap=True)
