"""What `evaluate`, `stress` and `replay` print. The verdict comes first."""

import shlex
from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from surefoot.cli.output import Result, labelled
from surefoot.core.conditions import NOISES
from surefoot.core.wording import counted, estimate, percent
from surefoot.report import schema
from surefoot.report.wording import MEASURES, cell, measures

_FAILURES_SHOWN = 10
_STYLES = {"passed": "bold green", "failed": "bold red", "undecided": "bold yellow"}


def show_evaluation(result: Result, console: Console, declared: Sequence[str]) -> None:
    noises = {f"{row['kind']}:{row['level']:g}": row for row in result["noise"]}
    under = " and ".join([*result["perturb"], *list(noises)[:1]])
    console.print(_outcome(result, under), style="bold", soft_wrap=True)
    starts = "wide starts" if result["starts"] == "uniform" else "own resets"
    where = "the JAX environment" if result["compiled"] else "the simulator"
    console.print(f"Policy {result['policy']}, from {starts}, in {where}.", soft_wrap=True)
    if noises:
        console.print(_episodes("Noise", noises))
    _show_rivals(result, result, console)
    _show_the_rest(result, "evaluate", console, declared)


def show_stress(result: Result, console: Console, declared: Sequence[str]) -> None:
    from surefoot.report.sections import breaking_points
    from surefoot.runs.verdict.findings import limits, test_progress, weakest

    nominal, points, rows = result["nominal"], result["breaking_points"], []
    outcome = _outcome(nominal, "") if nominal else "No step was left for unperturbed episodes."
    if test := result["test"]:
        under = f" under {' and '.join(result['perturb'])}" * bool(result["perturb"])
        said = f"{result['verdict'].capitalize()}: {limits(test)}{under}."
        console.print(said, style=_STYLES[result["verdict"]], soft_wrap=True)
        console.print(test_progress(test, ""), soft_wrap=True)
        if result["verdict"] == "undecided":
            more = (
                "Add `--perturb`, or vary the resets."
                if test["identical"]
                else "Allow more `--steps`."
            )
            console.print(more)
        if result["verdict"] == "passed" and test["min_return"] is None:
            console.print("A policy that only stands still passes too. `--min-return` tests that.")
        rows.append(("Unperturbed", outcome))
    else:
        console.print(outcome, style="bold", soft_wrap=True)
    if points:
        said, spec = weakest(result)
        if spec:
            spread = spec.startswith(NOISES) and result["noise_units"] == "spread"
            said += (
                f" To evaluate or train there: --perturb {spec}" + " --noise-units spread" * spread
            )
        rows.append(("Weakest", said))
    if not test:
        rows.append(("To sign off", "Give a limit: --max-failure-rate or --min-return."))
    console.print(labelled(rows))
    if (table := breaking_points(result)).rows:
        console.print(_table(table))
    if table.note:
        console.print(table.note.strip(), soft_wrap=True)
    if nominal:
        _show_rivals(result, nominal, console)
    _show_the_rest(result, "stress", console, declared)


def show_replay(result: Result, console: Console) -> None:
    from surefoot.report.replay import headline

    console.print(headline(result["failure"], result["exact"]), style="bold", soft_wrap=True)
    if not result["video"]:
        console.print(f"There is no video. {result['no_video_reason']}", soft_wrap=True)
    console.print(f"The page is {result['out']}", soft_wrap=True)


def _outcome(summary: Result, under: str) -> str:
    episodes = counted(summary["episodes"], "episode") + f" under {under}" * bool(under)
    returned = estimate(summary["mean_return"], summary["return_interval"])
    if (rate := summary["failure_rate"]) is None:
        said = f"The mean return of {episodes} is {returned}. There is no failure rule."
    else:
        bound = summary["failure_interval"] and " ({} to {})".format(
            *map(percent, summary["failure_interval"])
        )
        failed = round(rate * summary["episodes"])
        said = f"{failed:,} of {episodes} failed{bound or ''}. The mean return is {returned}."
    return (
        said + " All episodes were the same one, so they give no interval." * summary["identical"]
    )


def _table(given: schema.Table, most: int | None = None) -> Table:
    table = Table(*given.columns, box=box.SIMPLE)
    for row in given.rows[:most]:
        table.add_row(*map(cell, row))
    return table


def _episodes(heading: str, rows: Mapping[str, Result]) -> Table:
    table = Table(heading, *MEASURES, box=box.SIMPLE)
    for name, row in rows.items():
        table.add_row(name, *measures(row))
    return table


def _show_rivals(result: Result, own: Result, console: Console) -> None:
    from surefoot.runs.verdict.findings import MEANINGS, rival_name

    if not result["against"]:
        return
    rivals = {rival["name"]: rival for rival in result["against"]}
    console.print(_episodes("Controller", {"under test": own} | rivals))
    for name, rival in rivals.items():
        said = []
        for what, key in (("Return", "comparison"), ("Failures", "failure_comparison")):
            if paired := rival[key]:
                scale = 1 if what == "Return" else 100
                interval = paired["interval"] and [scale * end for end in paired["interval"]]
                gap = estimate(scale * paired["difference"], interval) + " points" * (scale > 1)
                meaning = MEANINGS[paired["verdict"]] if interval else "no interval"
                said.append(f"{what}: {meaning}, with a difference of {gap}.")
        console.print(f"Against {rival_name(name)}. {' '.join(said)}", soft_wrap=True)


def _show_the_rest(result: Result, source: str, console: Console, declared: Sequence[str]) -> None:
    """`declared` are the flags that `replay` needs again."""
    from surefoot.report.sections import listed_failures

    if failures := result["failures"]:
        console.print(_table(listed_failures(failures, source, ""), _FAILURES_SHOWN))
        if (more := len(failures) - _FAILURES_SHOWN) > 0:
            console.print(f"--json lists {more:,} more.")
        folder, policy = result["setup"]["run"], result["setup"]["policy"]
        filed = policy == "delivered" or (source == "evaluate" and policy is not None)
        kept = folder and filed and not result["env_differs"]
        first = "" if kept else "add --json > result.json, and then: "
        where = [folder, "--source", source] if kept else ["result.json"]
        command = shlex.join(["surefoot", "replay", *where, "--failure", "0", *declared])
        console.print(f"To see one: {first}{command}", soft_wrap=True)
    if result["env_differs"]:
        console.print(result["env_differs"], soft_wrap=True)
    console.print(f"It took {result['steps']:,} test steps.")
