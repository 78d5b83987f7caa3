"""A run's section of a page, without figures: its verdict, its tests, and how it was made."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from surefoot.core.conditions import NOISES
from surefoot.core.wording import counted, estimate, number
from surefoot.ensemble.race import NO_RACE
from surefoot.report.page import Section
from surefoot.report.schema import Cell, Table
from surefoot.report.wording import MEASURES, conditions, measures
from surefoot.runs.run import APART, Run
from surefoot.runs.verdict.commands import Commands
from surefoot.runs.verdict.evidence import Evidence, Measured, acting, evaluations, under
from surefoot.runs.verdict.findings import MEANINGS, breaking_level, rival_name, unit
from surefoot.runs.verdict.judging import judge


def run_section(run: Run, name: str = "") -> Section:
    """It reads the manifest alone."""
    summary, manifest = run.summary, run.manifest
    facts = [str(summary["algo"] or "").upper(), f"trained by {manifest.source}", name]
    settings = manifest.settings | {f"{name} version": v for name, v in manifest.versions.items()}
    # A page tells nobody where things lie.
    folder = name if run.path.is_absolute() or ".." in run.path.parts else str(run.path)
    tables = [*_tests(run, Commands(run, folder)), _fresh_episodes(run)]
    return Section(
        title=summary["env"],
        subtitle=" · ".join(filter(None, facts)),
        **vars(judge(run, folder)),
        notes=summary["notes"],
        tables=[table for table in tables if table.rows],
        making=making(run),
        details=[Table("Settings", ["Name", "Value"], [[k, str(v)] for k, v in settings.items()])],
    )


def overview(runs: Mapping[str, Run]) -> Section:
    """Several runs side by side."""
    rows: list[list[Cell]] = []
    for name, run in runs.items():
        usual, word = Evidence(run).usual, judge(run, name).headline.partition(":")[0]
        shown = measures(usual.largest) if usual else ["not measured", ""]
        rows.append([name, word, run.manifest.task.name, run.steps, *shown])
    columns = ["Run", "Verdict", "Environment", "Steps", *MEASURES]
    return Section(title=f"{len(runs)} runs", tables=[Table("Delivered policies", columns, rows)])


def evaluation_names(run: Run, entry: Measured) -> tuple[str, str]:
    """What a stored evaluation measured: its policy, and its conditions."""
    names = {"delivered": "Delivered", "ensemble": "Ensemble", "last": "Last checkpoint"}
    name = names.get(entry["policy"], f"Checkpoint {entry['policy']}")
    if (cap := entry.get("episode_cap")) not in (None, run.manifest.task.episode_cap):
        name += f", cap {cap:,}"
    if entry.get("env") not in (None, run.manifest.task.name):
        name += f", in {entry['env']}"
    return name, ("wide starts" if entry.get("starts") == "uniform" else "own resets") + under(
        entry
    )


def making(run: Run) -> dict[str, str]:
    """What was delivered and why, and where the steps went, by label."""
    summary, said = run.summary, {"Delivered": f"{_delivered(run)}. {_choice(run)}"}
    if (closing := summary["evaluation"]) and _differs_from_last(run):
        said["Last checkpoint"] = _lead(closing)
    match summary["risk"]:
        case {"refused": reason}:
            said["Risk"] = f"None is stated. {reason}"
        case {"horizon": horizon, "episodes": episodes, "failures": failures}:
            said["Risk"] = (
                f"`decide` states the chance of failing within {horizon} steps, "
                f"calibrated on {episodes:,} episodes, of which {failures:,} failed."
            )
    return said | {"Steps": _spending(run)}


def _differs_from_last(run: Run) -> bool:
    """Whether the closing episodes compared two policies that are not the same."""
    closing = run.manifest.results["closing"]
    same = acting(run) == acting(run, "last") and closing["last"] == closing["delivered"]
    return bool(closing["comparison"]) and not same


def _delivered(run: Run) -> str:
    if (index := acting(run)) is None:
        return f"An ensemble of {len(run.summary['members'])} checkpoints"
    return "The last checkpoint" if index == acting(run, "last") else f"Checkpoint {index} alone"


def _choice(run: Run) -> str:
    summary = run.summary
    race = summary.get("race", NO_RACE)
    if summary["status"] == "training" and run.manifest.kept:
        return "The earlier policy, described here, stays delivered until training is over."
    if summary["status"] == "training":
        return "Nothing has been chosen yet: training is still running, or it was stopped."
    if "reason" not in summary:
        return "No ensemble has been built. `surefoot ensemble` builds one."
    taught = run.trained_with.teacher_steps and not run.trained_with.joined
    if race.get("pairs") and not taught and acting(run, "ensemble") == acting(run, "last"):
        # Only format 1 ran such a race.
        return "The vote favours the last checkpoint, so the race compared nothing."
    if not race.get("interval"):
        return summary["reason"]
    holder = "the teacher's copy" if taught else "the last checkpoint"
    return (
        f"{summary['reason']} Over {race['pairs']:,} pairs of episodes of up to "
        f"{race['horizon']:,} steps, the lead in return over {holder} was "
        f"{estimate(race['difference'], race['interval'])}."
    )


def _lead(closing: Measured) -> str:
    paired, earned = closing["comparison"], number(closing["last"]["mean_return"])
    if paired["interval"] is None:
        return f"It earned {earned}. One distinct episode gives no interval, so that says little."
    if not any(paired["interval"]):
        return "It earned the same in every episode as the delivered policy."
    lead = estimate(paired["difference"], paired["interval"])
    return (
        f"It earned {earned}. The delivered policy leads by {lead}: {MEANINGS[paired['verdict']]}."
    )


def _spending(run: Run) -> str:
    spent = {purpose: steps for purpose, steps in run.ledger.items() if steps}
    rows = spent.pop("data", 0)
    inside, apart = (
        ", ".join(
            f"{n:,} for {purpose}" for purpose, n in spent.items() if (purpose in APART) == side
        )
        for side in (False, True)
    )
    return (
        f"{run.steps:,} in the budget{': ' * bool(inside)}{inside}."
        + f" Apart from it, as test steps: {apart}." * bool(apart)
        + f" Training also read {counted(rows, 'logged row')}." * bool(rows)
    )


def breaking_points(stress: Measured) -> Table:
    """Those of a result of `stress`, beside the other controllers'."""
    own, others = stress["breaking_points"], stress["others"]
    each = [own, *(other["breaking_points"] for other in others.values())]
    rows: list[list[Cell]] = []
    for kind in dict.fromkeys(kind for points in each for kind in points):
        name = f"{kind} ({units})" if (units := unit(kind, stress)) else kind
        level, *theirs = (breaking_level(p[kind]) if kind in p else "skipped" for p in each)
        point = own.get(kind, {})
        rows.append([name, level, point.get("cause"), point.get("episodes"), *theirs])
    note = (
        "The level at which 5% more episodes fail, or a fifth of the return over random actions "
        "is lost. The weakest comes first."
    )
    if noises := [kind for kind in NOISES if kind in own]:
        note += f" Sensor noise: {', '.join(noises)}."
    skipped = [f"\nSkipped {kind}: {reason}" for kind, reason in stress["skipped"].items()]
    for name, other in others.items():
        reasons = (
            item for item in other["skipped"].items() if item not in stress["skipped"].items()
        )
        skipped += [f"\nSkipped {kind} for {name}: {reason}" for kind, reason in reasons]
    columns = ["Perturbation", "Breaks at (95%)", "By", "Episodes", *others]
    return Table("Breaking points", columns, rows, note * bool(rows) + "".join(skipped))


def listed_failures(failures: Sequence[Measured], source: str, command: str) -> Table:
    """Failures by their numbers. `command` replays the first."""
    rows: list[list[Cell]] = [
        [str(index), str(each["seed"]), each["step"], conditions(each)]
        for index, each in enumerate(failures)
    ]
    title = f"{counted(len(rows), 'failure')} listed by {source}"
    columns = ["Failure", "Seed", "Step", "Conditions"]
    return Table(title, columns, rows, "To watch one, give its number:", command)


def _tests(run: Run, commands: Commands) -> Iterator[Table]:
    results, evidence = run.manifest.results, Evidence(run)
    if stress := evidence.searched or evidence.stress:
        table = breaking_points(stress)
        yield replace(table, rows=table.rows or [["none was found"]])
    found = [("train", results.get("closing")), ("stress", evidence.listing)]
    for source, result in [*found, *(("evaluate", entry) for entry in evaluations(run))]:
        command = commands.on_run("replay", failure=0, source=source)
        yield listed_failures((result or {}).get("failures", ()), source, command)


def _fresh_episodes(run: Run) -> Table:
    closing, stress = run.summary["evaluation"], Evidence(run).stress
    entries: list[Measured] = [entry for entry in evaluations(run) if not entry["noise"]]
    if stress and stress["nominal"]:
        entries.insert(0, stress | stress["nominal"] | {"perturb": []})
    if closing:
        last = [{"name": "the last checkpoint", **closing["last"]}] * _differs_from_last(run)
        others = {"policy": "delivered", "against": [*closing.get("against", ()), *last]}
        entries.insert(0, {**closing, **closing["delivered"], **others})
    rows: list[list[Cell]] = []
    for entry in entries:
        name, conditions = evaluation_names(run, entry)
        rows.append([name, *measures(entry), entry["episodes"], conditions])
        for rival in entry["against"]:
            name = f"against {rival_name(rival['name'])}"
            rows.append([name, *measures(rival), rival["episodes"], conditions])
    note = "Episodes ran in the JAX environment." if closing and closing["compiled"] else ""
    return Table("Fresh episodes", ["Policy", *MEASURES, "Episodes", "Conditions"], rows, note)
