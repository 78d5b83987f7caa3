"""Results as tables for the terminal."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from surefoot.report.wording import estimate


def episodes_table(title: str, heading: str, rows: Mapping[str, Mapping[str, Any]]) -> Table:
    """Mean return and failure rate, for each named summary of episodes."""
    table = Table(heading, "Mean return (95%)", "Failures (95%)", title=title, box=box.SIMPLE)
    for name, row in rows.items():
        returns = estimate(row["mean_return"], row["return_interval"])
        table.add_row(name, returns, estimate(row["failure_rate"], row["failure_interval"], True))
    return table


def show_summary(summary: Mapping[str, Any], console: Console) -> None:
    """A run's verdict, its fresh episodes and its ledger."""
    from surefoot.report.verdict import headline, verdict
    from surefoot.runs.run import APART, Run

    run = Run(summary["run"])
    console.print(headline(run), style="bold", soft_wrap=True)
    console.print(" ".join(verdict(run)), end="\n\n")
    match summary["risk"]:
        case {"refused": reason}:
            console.print(f"No risk is stated. {reason}\n")
        case {"horizon": horizon, "episodes": episodes, "failures": failures}:
            console.print(
                f"Risk: `decide` states the chance of failing within {horizon} steps, "
                f"calibrated on {episodes:,} episodes, of which {failures:,} failed.\n"
            )
    if closing := summary["evaluation"]:
        where = "the compiled port" if closing["compiled"] else "the simulator"
        title = f"{closing['last']['episodes']} fresh episodes in {where}"
        rows = {"Delivered": closing["delivered"], "Last checkpoint": closing["last"]}
        console.print(episodes_table(title, "Policy", rows))
    ledger = Table("Environment steps", "", box=box.SIMPLE)
    ledger.columns[1].justify = "right"
    for purpose, steps in summary["ledger"].items():
        if purpose not in APART:
            ledger.add_row(purpose, f"{steps:,}")
    ledger.add_row("total", f"{summary['steps']:,}", style="bold")
    for purpose in APART:
        if steps := summary["ledger"].get(purpose):
            ledger.add_row(f"{purpose} (chose nothing)", f"{steps:,}", style="dim")
    console.print(ledger)
    for note in summary["notes"]:
        console.print(f"Note: {note}")
    console.print(f"The run is in {summary['run']}", soft_wrap=True)
