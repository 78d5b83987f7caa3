"""What `evaluate`, `stress` and `replay` print. The verdict comes first."""

import shlex
from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table

from surefoot.cli.output import Result, labelled
from surefoot.core.conditions import NOISES
from surefoot.core.wording import counted, estimate, percent
from surefoot.report.wording import MEASURES, measures

_FAILURES_SHOWN = 10
_STYLES = {"passed": "bold green", "failed": "bold red", "undecided": "bold yellow"}
_CAUSES = {"failures": "5% more fail", "return": "return lost", None: ""}


def show_evaluation(result: Result, console: Console) -> None:
    noises = {f"{row['kind']}:{row['level']:g}": row for row in result["noise"]}
    under = " and ".join([*result["perturb"], *list(noises)[:1]])
    console.print(_outcome(result, under), style="bold", soft_wrap=True)
    starts = "wide starts" if result["starts"] == "uniform" else "own resets"
    where = "the JAX environment" if result["compiled"] else "the simulator"
    console.print(f"Policy {result['policy']}, from {starts}, in {where}.", soft_wrap=True)
    if noises:
        console.print(_episodes("Noise", noises))
    _show_rivals(result, result, console)
    _show_the_rest(result, "evaluate", console)


def show_stress(result: Result, console: Console) -> None:
    from surefoot.runs.verdict.findings import limits, test_progress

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
        rows.append(("Unperturbed", outcome))
    else:
        console.print(outcome, style="bold", soft_wrap=True)
    if points:
        rows.append(("Weakest", _weakest(result)))
    if not test:
        rows.append(("To sign off", "Give a limit: --max-failure-rate or --min-return."))
    console.print(labelled(rows))
    if points or any(other["breaking_points"] for other in result["others"].values()):
        console.print(_breaking_points(result))
    skipped = {"": result["skipped"]} | {
        f" for {n}": o["skipped"] for n, o in result["others"].items()
    }
    for whose, reasons in skipped.items():
        for kind, reason in reasons.items():
            if not whose or result["skipped"].get(kind) != reason:
                console.print(f"Skipped {kind}{whose}. {reason}", soft_wrap=True)
    if nominal:
        _show_rivals(result, nominal, console)
    _show_the_rest(result, "stress", console)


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


def _weakest(result: Result) -> str:
    kind, point = next(iter(result["breaking_points"].items()))
    if point["status"] == "already":
        why = (
            "almost always fails"
            if point["cause"] == "failures"
            else "does not beat random actions"
        )
        return f"It is broken already: with no perturbation it {why}."
    if point["status"] == "never":
        return "It never broke, at any level that was tried."
    spread = kind in NOISES and result["noise_units"] == "spread"
    flags = f"--perturb {kind}:{point['level']:g}{' --noise-units spread' * spread}"
    return f"{kind}. To evaluate or train there: {flags}"


def _breaking_points(result: Result) -> Table:
    from surefoot.runs.verdict.findings import breaking_level, unit

    def level(point: Result | None) -> str:
        if point and point["status"] == "never":
            return f"never, up to {point['tried'][1]:g}"
        return "skipped" if not point else breaking_level(point) if point["level"] else "already"

    others = {name: other["breaking_points"] for name, other in result["others"].items()}
    own = result["breaking_points"]
    table = Table("Perturbation", "Breaks at (95%)", "By", *others, box=box.SIMPLE)
    for kind in dict.fromkeys(kind for points in (own, *others.values()) for kind in points):
        counts, point = unit(kind, result), own.get(kind)
        row = [level(point), _CAUSES[point and point["cause"]]]
        theirs = (level(points.get(kind)) for points in others.values())
        table.add_row(kind + f" ({counts})" * bool(counts), *row, *theirs)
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


def _show_the_rest(result: Result, source: str, console: Console) -> None:
    from surefoot.report.replay import conditions

    if failures := result["failures"]:
        table = Table("Failure", "Seed", "Step", "Conditions", box=box.SIMPLE)
        for index, each in enumerate(failures[:_FAILURES_SHOWN]):
            table.add_row(str(index), str(each["seed"]), f"{each['step']:,}", conditions(each))
        console.print(table)
        if (more := len(failures) - _FAILURES_SHOWN) > 0:
            console.print(f"--json lists {more:,} more.")
        setup = result["setup"]
        kept = setup["run"] and not result["env_differs"]
        env = "" if setup["registered"] else f" --env {shlex.quote(setup['env'])}"
        if kept and (setup["policy"] == "delivered" or source == "evaluate"):
            how = f"surefoot replay {shlex.quote(setup['run'])} --failure 0 --source {source}"
        else:
            how = "add --json > result.json, and then: surefoot replay result.json --failure 0"
        console.print(f"To see one: {how}{env}", soft_wrap=True)
    if result["env_differs"]:
        console.print(result["env_differs"], soft_wrap=True)
    console.print(f"It took {result['steps']:,} test steps.")
