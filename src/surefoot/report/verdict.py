"""What a run delivered, how it compares, how sure that is, and where the steps went."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from surefoot.core.settings import EvaluateSettings
from surefoot.report.page import Section
from surefoot.report.schema import Cell, Table
from surefoot.report.wording import estimate, number
from surefoot.runs.run import APART, Run

_MEASURES = ["Mean return (95%)", "Failures (95%)"]


def run_section(run: Run) -> Section:
    """A run's section, without figures. It reads the manifest alone."""
    summary, manifest = run.summary, run.manifest
    facts = [str(summary["algo"] or "").upper(), f"trained by {manifest.source}", str(run.path)]
    settings = manifest.settings | {f"{name} version": v for name, v in manifest.versions.items()}
    tables = [_fresh_episodes(run), _ledger(run)]
    return Section(
        title=summary["env"],
        subtitle=" · ".join(filter(None, facts)),
        headline=_headline(run),
        verdict=[*_comparison(summary["evaluation"]), *_choice(summary), _spending(run)],
        notes=summary["notes"],
        tables=[table for table in tables if table.rows],
        details=[Table("Settings", ["Name", "Value"], [[k, str(v)] for k, v in settings.items()])],
    )


def overview(runs: Sequence[Run]) -> Section:
    """Several runs side by side."""
    rows: list[list[Cell]] = []
    for run in runs:
        summary = run.summary
        closing = summary["evaluation"]
        measures = _measures(closing["delivered"]) if closing else ["not measured", ""]
        delivered = summary.get("delivered", "last")
        rows.append([str(run.path), summary["env"], delivered, run.steps, *measures])
    columns = ["Run", "Environment", "Delivered", "Steps", *_MEASURES]
    return Section(title=f"{len(runs)} runs", tables=[Table("Delivered policies", columns, rows)])


def _headline(run: Run) -> str:
    summary = run.summary
    if summary["status"] == "training":
        return f"Unfinished: training has reached step {run.ledger.get('training', run.rows):,}"
    if summary.get("delivered") == "ensemble":
        return f"Delivered: an ensemble of {len(summary['members'])} checkpoints"
    return "Delivered: the last checkpoint"


def _choice(summary: Mapping[str, Any]) -> Iterator[str]:
    if summary["status"] == "training":
        yield "Nothing has been chosen yet: training is still running, or it was stopped."
    elif "reason" not in summary:
        yield "No ensemble has been built. Build one with: surefoot ensemble RUN"
    elif (race := summary.get("race")) and race.get("interval"):
        yield (
            f"{summary['reason']} Over {race['pairs']:,} pairs of episodes of up to "
            f"{race['horizon']:,} steps, the ensemble's lead in return was "
            f"{estimate(race['difference'], race['interval'])}."
        )
    else:
        yield summary["reason"]


def _comparison(closing: Mapping[str, Any] | None) -> Iterator[str]:
    if not closing:
        yield "No fresh episodes compare it with the last checkpoint."
        return
    delivered, last, paired = closing["delivered"], closing["last"], closing["comparison"]
    scored = (
        f"On {last['episodes']:,} fresh episodes its mean return was "
        f"{number(delivered['mean_return'])}"
    )
    if paired is None:
        yield f"{scored}."
        return
    lead = f"Its lead is {number(paired['difference'])}"
    if paired["interval"] is None:
        sure = "One episode gives no interval, so that says little."
    elif not any(paired["interval"]):
        sure = "The two earned the same in every episode."
    else:
        low, high = map(number, paired["interval"])
        meaning = {"better": "it is clearly better", "worse": "it is clearly worse"}.get(
            paired["verdict"], "these episodes cannot tell the two apart"
        )
        sure = f"{lead}, with a 95% interval of {low} to {high}, so {meaning}."
    yield f"{scored}, against {number(last['mean_return'])} for the last checkpoint. {sure}"


def _spending(run: Run) -> str:
    counted = [
        f"{n:,} for {purpose}" for purpose, n in run.ledger.items() if n and purpose not in APART
    ]
    apart = sum(run.ledger.values()) - run.steps
    text = f"It took {run.steps:,} environment steps" + (
        f": {', '.join(counted)}." if counted else "."
    )
    return text + (f" A further {apart:,} chose nothing, and are counted apart." if apart else "")


def _measures(summary: Mapping[str, Any]) -> list[str]:
    return [
        estimate(summary["mean_return"], summary["return_interval"]),
        estimate(summary["failure_rate"], summary["failure_interval"], rate=True),
    ]


def _fresh_episodes(run: Run) -> Table:
    results = run.manifest.results
    rows: list[list[Cell]] = []
    if closing := results.get("closing"):
        names = {"delivered": "Delivered"} | (
            {"last": "Last checkpoint"} if closing["comparison"] else {}
        )
        for key, name in names.items():
            rows.append([name, "own resets", closing[key]["episodes"], *_measures(closing[key])])
    for entry in evaluations(run):
        if not entry["noise"]:
            name, starts = evaluation_names(run, entry)
            rows.append([name, starts, entry["episodes"], *_measures(entry)])
    note = "Episodes ran in the compiled port." if closing and closing["compiled"] else ""
    return Table("Fresh episodes", ["Policy", "Starts", "Episodes", *_MEASURES], rows, note)


def evaluations(run: Run) -> list[dict[str, Any]]:
    """The results of `evaluate` that the run holds. Settings that they omit were the defaults."""
    defaults = asdict(EvaluateSettings())
    return [defaults | entry for entry in run.manifest.results.get("evaluations", [])]


def evaluation_names(run: Run, entry: Mapping[str, Any]) -> tuple[str, str]:
    """What a stored evaluation measured: its policy, and its starts."""
    names = {"delivered": "Delivered", "ensemble": "Ensemble", "last": "Last checkpoint"}
    name = names.get(entry["policy"], f"Checkpoint {entry['policy']}")
    if entry["episode_cap"] != run.manifest.task.episode_cap:
        name += f", cap {entry['episode_cap']:,}"
    if entry["env"] != run.manifest.task.name:
        name += f", in {entry['env']}"
    return name, "wide starts" if entry["starts"] == "uniform" else "own resets"


def _ledger(run: Run) -> Table:
    spent = {purpose: steps for purpose, steps in run.ledger.items() if steps}
    rows: list[list[Cell]] = [
        [purpose, steps, "apart" if purpose in APART else f"{steps / run.steps:.0%}"]
        for purpose, steps in sorted(spent.items(), key=lambda entry: entry[0] in APART)
    ]
    return Table("Where the steps went", ["Purpose", "Steps", "Share"], rows)
