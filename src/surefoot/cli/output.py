"""Each command's result, as text and tables for the terminal."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

Result = Mapping[str, Any]
_COLOURS = {"ok": "green", "warning": "yellow", "error": "bold red"}
_GRADES = {"good": "bold green", "poor": "bold red", "unknown": "bold yellow"}
_FAILURES_SHOWN = 20


def show_summary(summary: Result, console: Console, more: Mapping[str, str] = {}) -> None:
    """A run's verdict, and below it how the policy was made."""
    from surefoot.report.sections import making
    from surefoot.runs.run import Run

    verdict = (run := Run(summary["run"])).verdict
    console.print(verdict.headline, style=_GRADES[verdict.grade], soft_wrap=True, end="\n\n")
    console.print(labelled(verdict.findings.items()), "")
    console.print(f"    {verdict.command}", style="bold", soft_wrap=True, end="\n\n")
    notes = [("Note", note) for note in summary["notes"]]
    console.print(labelled([*notes, *making(run).items(), *more.items()]))
    console.print(f"The run is in {summary['run']}", soft_wrap=True)


def labelled(rows: Iterable[tuple[str, str]]) -> Table:
    """Paragraphs, each beside its label."""
    table = Table.grid(Column(style="bold", width=16), Column(overflow="fold"))
    for row in rows:
        table.add_row(*row)
    return table


def show_ensemble(summary: Result, console: Console) -> None:
    more = {}
    if summary["members"]:
        more["Members"] = (
            f"Checkpoints {', '.join(map(str, summary['members']))} "
            f"(selection: {summary['selection']}; vote: {summary['vote']})."
        )
    if summary["subsets_ranked"] or summary["subsets_validated"]:
        more["Subsets"] = (
            f"{summary['subsets_ranked']:,} ranked by diversity, "
            f"{summary['subsets_validated']:,} validated."
        )
    show_summary(summary, console, more)


def show_report(result: Result, console: Console) -> None:
    for section in result["sections"]:
        console.print(f"{section['title']}: {len(section['figures'])} figures")
        for reason in section["missing"]:
            console.print(f"  Not shown: {reason}", style="dim")
    console.print(f"Fresh episodes took {result['steps']:,} test steps.")
    console.print(f"The page is {result['out']}", soft_wrap=True)


def show_imported(result: Result, console: Console) -> None:
    imported = f"{result['algo'].upper()}. Checkpoints: {result['checkpoints']}."
    show_summary(result, console, {"Imported": imported})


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
    table, lines = Table(box=box.SIMPLE, show_header=False), []
    for finding in result["findings"]:
        status = Text(finding["status"], _COLOURS[finding["status"]])
        message, *pasted = finding["message"].split("\nstate_space=")
        table.add_row(status, finding["check"], message)
        lines += pasted
    console.print(table)
    for line in lines:  # a table would wrap and cut it
        console.print(f"    state_space={line}", style="bold", soft_wrap=True, end="\n\n")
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
