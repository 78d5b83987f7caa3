"""What a run delivered, how it compares, how sure that is, and where the steps went.

The evidence is the fresh episodes that it stores, from its closing and from `evaluate`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from surefoot.core.results import ALONE
from surefoot.core.settings import EvaluateSettings
from surefoot.ensemble.race import NO_RACE
from surefoot.report.page import Section
from surefoot.report.schema import Cell, Table
from surefoot.report.wording import MEASURES, estimate, measures, number
from surefoot.runs.run import APART, Run

Measured = dict[str, Any]
_MEANINGS = {
    "better": "it is clearly better",
    "worse": "it is clearly worse",
    "undecided": "these episodes cannot tell the two apart",
}


def evaluations(run: Run) -> list[Measured]:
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


def acting(run: Run, policy: str | int = "delivered") -> int | None:
    """The one checkpoint that acts for a policy's name, or None where several do."""
    summary = run.summary
    if policy == "delivered":
        policy = summary.get("delivered", "last")
    if policy == "ensemble":
        members = summary.get("members", ())
        alone = (summary.get("margin") or 0) >= ALONE
        return summary["favourite"] if alone else members[0] if len(members) == 1 else None
    count = summary["checkpoints"]
    return count - (not run.manifest.latest) if policy == "last" else int(policy) % count


def measured(run: Run, policy: str) -> dict[str, list[Measured]]:
    """A policy's distinct sets of episodes, by their conditions. The run's own are named ""."""
    found: dict[str, dict[Any, Measured]] = {}
    if closing := run.manifest.results.get("closing"):
        found[""] = {"closing": closing[policy]}
    # One seed gives the same starts again, so only its largest set counts.
    for entry in sorted(evaluations(run), key=lambda entry: entry["episodes"]):
        if acting(run, entry["policy"]) == acting(run, policy):
            for row in entry["noise"] or [entry]:
                found.setdefault(_conditions(run, entry, row), {})[entry["seed"]] = row
    return {conditions: list(sets.values()) for conditions, sets in found.items()}


def failures(sets: list[Measured]) -> tuple[int, int]:
    """How many distinct episodes failed, and how many had a failure rule."""
    counts = [
        (each["failure_rate"], 1 if each.get("identical") else each["episodes"])
        for each in sets
        if each["failure_rate"] is not None
    ]
    return sum(round(rate * count) for rate, count in counts), sum(count for _, count in counts)


def _conditions(run: Run, entry: Measured, row: Measured) -> str:
    task, unit = run.manifest.task, " spreads" * (entry["noise_units"] == "spread")
    return (
        f" of up to {entry['episode_cap']:,} steps" * (entry["episode_cap"] != task.episode_cap)
        + " from wide starts" * (entry["starts"] == "uniform")
        + (f" under {row['kind']} noise of {row['level']:g}{unit}" if row.get("level") else "")
    )


def run_section(run: Run, name: str = "") -> Section:
    """A run's section, without figures. It reads the manifest alone."""
    summary, manifest = run.summary, run.manifest
    facts = [str(summary["algo"] or "").upper(), f"trained by {manifest.source}", name]
    settings = manifest.settings | {f"{name} version": v for name, v in manifest.versions.items()}
    tables = [_fresh_episodes(run), _ledger(run)]
    return Section(
        title=summary["env"],
        subtitle=" · ".join(filter(None, facts)),
        headline=headline(run),
        verdict=[*verdict(run), _spending(run)],
        notes=summary["notes"],
        tables=[table for table in tables if table.rows],
        details=[Table("Settings", ["Name", "Value"], [[k, str(v)] for k, v in settings.items()])],
    )


def overview(runs: Mapping[str, Run]) -> Section:
    """Several runs side by side."""
    rows: list[list[Cell]] = []
    for name, run in runs.items():
        sets = measured(run, "delivered").get("")
        shown = measures(_largest(sets)) if sets else ["not measured", ""]
        rows.append([name, run.manifest.task.name, _delivered(run), run.steps, *shown])
    columns = ["Run", "Environment", "Delivered", "Steps", *MEASURES]
    return Section(title=f"{len(runs)} runs", tables=[Table("Delivered policies", columns, rows)])


def headline(run: Run) -> str:
    """The first line about a run. Any failure from the environment's own resets leads it."""
    if run.manifest.status == "training":
        return f"Unfinished: training has reached step {run.ledger.get('training', run.rows):,}"
    delivered = f"Delivered: {_delivered(run)}"
    for conditions, sets in sorted(measured(run, "delivered").items()):
        if failures(sets)[0] and not any(word in conditions for word in ("wide", "noise")):
            return f"The policy {_failing(conditions, sets)}. {delivered}"
    return delivered


def verdict(run: Run) -> Iterator[str]:
    """What the stored episodes say of the delivered policy, and why it was chosen."""
    ours, closing = measured(run, "delivered"), run.summary["evaluation"]
    if closing:
        yield _closing(closing)
    others = {} if acting(run) == acting(run, "last") else measured(run, "last")
    for conditions, sets in sorted(ours.items()):
        best = _largest(sets)
        if "noise" not in conditions and not (closing and best is closing["delivered"]):
            yield _unpaired(conditions, best, others.get(conditions))
    if failed := [_failing(*each) for each in sorted(ours.items()) if failures(each[1])[0]]:
        yield f"In all, it {'; '.join(failed)}."
    if copies := [each["episodes"] for each in ours.get("", ()) if each.get("identical")]:
        yield f"All {max(copies):,} episodes were the same one, so they count as one."
    if not ours:
        yield "No fresh episodes have measured it. Run some with: surefoot evaluate RUN"
    yield _choice(run)


def _delivered(run: Run) -> str:
    if (index := acting(run)) is None:
        return f"an ensemble of {len(run.summary['members'])} checkpoints"
    return "the last checkpoint" if index == acting(run, "last") else f"checkpoint {index} alone"


def _failing(conditions: str, sets: list[Measured]) -> str:
    return "failed in {:,} of {:,} fresh episodes".format(*failures(sets)) + conditions


def _largest(sets: list[Measured]) -> Measured:
    return max(sets, key=lambda each: each["episodes"])


def _choice(run: Run) -> str:
    summary = run.summary
    race = summary.get("race", NO_RACE)
    if summary["status"] == "training" and run.manifest.kept:
        return "The earlier policy, described here, stays delivered until training is over."
    if summary["status"] == "training":
        return "Nothing has been chosen yet: training is still running, or it was stopped."
    if "reason" not in summary:
        return "No ensemble has been built. Build one with: surefoot ensemble RUN"
    if race.get("pairs") and acting(run, "ensemble") == acting(run, "last"):  # in format 1
        return "The vote favours the last checkpoint, so the race compared nothing."
    if not race.get("interval"):
        return summary["reason"]
    return (
        f"{summary['reason']} Over {race['pairs']:,} pairs of episodes of up to "
        f"{race['horizon']:,} steps, the lead in return over the last checkpoint was "
        f"{estimate(race['difference'], race['interval'])}."
    )


def _unpaired(conditions: str, ours: Measured, last_sets: list[Measured] | None) -> str:
    """`evaluate` stores no single returns, so only intervals that do not overlap decide."""
    scored = (
        f"On {ours['episodes']:,} fresh episodes{conditions} its mean return was "
        f"{measures(ours)[0]}"
    )
    if not last_sets:
        return f"{scored}."
    last, meaning = _largest(last_sets), "undecided"
    if (first := ours["return_interval"]) and (second := last["return_interval"]):
        meaning = "better" if first[0] > second[1] else "worse" if first[1] < second[0] else meaning
    return f"{scored}, against {measures(last)[0]} for the last checkpoint: {_MEANINGS[meaning]}."


def _closing(closing: Mapping[str, Any]) -> str:
    delivered, last, paired = closing["delivered"], closing["last"], closing["comparison"]
    scored = (
        f"On {last['episodes']:,} fresh episodes its mean return was "
        f"{number(delivered['mean_return'])}"
    )
    if paired is None:
        return f"{scored}."
    lead = f"Its lead is {number(paired['difference'])}"
    if paired["interval"] is None:
        sure = "One distinct episode gives no interval, so that says little."
    elif not any(paired["interval"]):
        sure = "The two earned the same in every episode."
    else:
        low, high = map(number, paired["interval"])
        meaning = _MEANINGS[paired["verdict"]]
        sure = f"{lead}, with a 95% interval of {low} to {high}, so {meaning}."
    return f"{scored}, against {number(last['mean_return'])} for the last checkpoint. {sure}"


def _spending(run: Run) -> str:
    counted = [
        f"{n:,} for {purpose}" for purpose, n in run.ledger.items() if n and purpose not in APART
    ]
    apart = sum(run.ledger.values()) - run.steps
    text = f"It took {run.steps:,} environment steps" + (
        f": {', '.join(counted)}." if counted else "."
    )
    return text + (f" A further {apart:,} test steps are counted apart." if apart else "")


def _fresh_episodes(run: Run) -> Table:
    results = run.manifest.results
    rows: list[list[Cell]] = []
    if closing := results.get("closing"):
        names = {"delivered": "Delivered"} | (
            {"last": "Last checkpoint"} if closing["comparison"] else {}
        )
        for key, name in names.items():
            rows.append([name, "own resets", closing[key]["episodes"], *measures(closing[key])])
    for entry in evaluations(run):
        if not entry["noise"]:
            name, starts = evaluation_names(run, entry)
            rows.append([name, starts, entry["episodes"], *measures(entry)])
    note = "Episodes ran in the JAX environment." if closing and closing["compiled"] else ""
    return Table("Fresh episodes", ["Policy", "Starts", "Episodes", *MEASURES], rows, note)


def _ledger(run: Run) -> Table:
    spent = {purpose: steps for purpose, steps in run.ledger.items() if steps}
    rows: list[list[Cell]] = [
        [purpose, steps, "apart" if purpose in APART else f"{steps / run.steps:.0%}"]
        for purpose, steps in sorted(spent.items(), key=lambda entry: entry[0] in APART)
    ]
    return Table("Where the steps went", ["Purpose", "Steps", "Share"], rows)
