"""Each command's result, as text and tables for the terminal."""

import shlex
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from surefoot.report.wording import MEASURES, measures

Result = Mapping[str, Any]
_COLOURS = {"ok": "green", "warning": "yellow", "error": "bold red"}
_FAILURES_SHOWN = 20


def _episodes_table(title: str, heading: str, rows: Mapping[str, Result]) -> Table:
    """Mean return and failure rate, for each named summary of episodes."""
    table = Table(heading, *MEASURES, title=title, box=box.SIMPLE)
    for name, row in rows.items():
        table.add_row(name, *measures(row))
    return table


def show_summary(summary: Result, console: Console) -> None:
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
        where = "the JAX environment" if closing["compiled"] else "the simulator"
        title = f"{closing['last']['episodes']} fresh episodes in {where}"
        rows = {"Delivered": closing["delivered"], "Last checkpoint": closing["last"]}
        console.print(_episodes_table(title, "Policy", rows))
    ledger = Table("Environment steps", "", box=box.SIMPLE)
    ledger.columns[1].justify = "right"
    for purpose, steps in summary["ledger"].items():
        if purpose not in APART:
            ledger.add_row(purpose, f"{steps:,}")
    ledger.add_row("total", f"{summary['steps']:,}", style="bold")
    for purpose in APART:
        if steps := summary["ledger"].get(purpose):
            ledger.add_row(f"{purpose} (test steps)", f"{steps:,}", style="dim")
    console.print(ledger)
    for note in summary["notes"]:
        console.print(f"Note: {note}")
    console.print(f"The run is in {summary['run']}", soft_wrap=True)


def show_ensemble(summary: Result, console: Console) -> None:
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


def show_evaluation(result: Result, console: Console) -> None:
    starts = "wide starts" if result["starts"] == "uniform" else "own resets"
    where = "JAX environment" if result["compiled"] else "simulator"
    title = f"Policy {result['policy']}: {result['episodes']} episodes from {starts} ({where})"
    rows = {f"{row['kind']}:{row['level']:g}": row for row in result["noise"]}
    console.print(_episodes_table(title, "Noise", rows or {"none": result}))
    if result["identical"]:
        console.print("All episodes were the same one, so they give no interval.")
    if result["env_differs"]:
        console.print(result["env_differs"])


def show_report(result: Result, console: Console) -> None:
    for section in result["sections"]:
        console.print(f"{section['title']}: {len(section['figures'])} figures")
        for reason in section["missing"]:
            console.print(f"  Not shown: {reason}", style="dim")
    console.print(f"Fresh episodes took {result['steps']:,} test steps.")
    console.print(f"The page is {result['out']}", soft_wrap=True)


def show_imported(result: Result, console: Console) -> None:
    console.print(f"Imported {result['algo'].upper()}. Checkpoints: {result['checkpoints']}")
    show_summary(result, console)
    console.print(f"Next: surefoot ensemble {shlex.quote(result['run'])}", soft_wrap=True)


def show_export(result: Result, console: Console) -> None:
    if "onnx" in result:
        inputs, outputs = (", ".join(result[side]) for side in ("inputs", "outputs"))
        size = f"{result['onnx_bytes'] / 1000:,.0f} kB"
        console.print(f"Wrote {result['onnx']} ({size}): {inputs} -> {outputs}", soft_wrap=True)
        if result["no_risk_reason"]:
            console.print(f"It states no risk. {result['no_risk_reason']}")
    if "copy" in result:
        size = f"{result['copy_bytes'] / 1000:,.0f} kB"
        console.print(f"Wrote {result['copy']} ({size}), without the log", soft_wrap=True)


def show_findings(result: Result, console: Console) -> None:
    table = Table(box=box.SIMPLE, show_header=False)
    for finding in result["findings"]:
        status = Text(finding["status"], _COLOURS[finding["status"]])
        table.add_row(status, finding["check"], finding["message"])
    console.print(table)
    verdict = "is ready to train" if result["ok"] else "is not ready: fix the error above"
    console.print(
        f"{result['env']} {verdict}. Failure rule: {result['failure']}. "
        f"State space: {result['state_space']}. "
        f"The check took {result['steps']:,} steps and {result['resets']:,} resets."
    )


def show_sweep(result: Result, console: Console) -> None:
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


def show_study(result: Result, console: Console) -> None:
    if "studies" in result:
        for name, title in result["studies"].items():
            console.print(f"{name:<20}{title}", soft_wrap=True)
    else:
        show_sweep(result, console)
