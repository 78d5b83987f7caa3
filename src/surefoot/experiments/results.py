"""A sweep's own folder: its results as JSON and CSV, and which runs it has used."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from surefoot.core.errors import SurefootError
from surefoot.experiments.planning import Group, pilot_trials, with_levels
from surefoot.experiments.store import Outcome, Store, error_text
from surefoot.experiments.summary import Row, Sample, noise_rows, summarise
from surefoot.experiments.tables import TableData, figures, tables
from surefoot.experiments.trials import Names, TrialSpec
from surefoot.report.metrics import as_csv
from surefoot.report.page import is_replaceable
from surefoot.report.schema import RESULTS, Failed
from surefoot.runs.files import write_atomically
from surefoot.runs.manifest import NAME

_MARK = ".sweep"  # for each method as it was asked for, the names that it has had, newest first
_BEGINNINGS = {
    RESULTS: b'{\n  "format": 1,\n  "title": ',
    "trials.json": b'[\n  {\n    "env": ',
    "results.csv": b"env,method,planned,finished,",
    "trials.csv": b"env,method,seed,",
    "noise.csv": b"env,method,kind,top_level,",
}


class SweepResult(TypedDict):
    """What `sweep` and `reproduce` return. The columns of rows depend on what was measured."""

    format: int
    title: str
    ok: bool  # whether no run failed
    missing: int  # trials that have neither a result nor an error
    tables: list[TableData]
    failed: list[Failed]
    notes: list[str]
    figures: list[Row]  # each has the fields of `surefoot.report.schema.Figure`
    summary: list[Row]  # one for each environment and method
    noise: list[Row]  # and for each kind of noise
    trials: list[Row]  # and for each seed
    out: str  # the folder


def gather(
    title: str, groups: Mapping[str, Group], methods: Collection[str], store: Store, out: Path
) -> SweepResult:
    """The results of every stored trial of some methods."""
    found = SweepResult(
        format=1,
        title=title,
        ok=True,
        missing=0,
        tables=[],
        failed=[],
        notes=[],
        figures=[],
        summary=[],
        noise=[],
        trials=[],
        out=str(out),
    )
    failed, notes = found["failed"], set()
    for env, group in groups.items():
        for trial in pilot_trials(group):
            if error := (_outcome(store, trial) or {}).get("error"):
                failed.append({"name": trial.name, "error": error})
        group, samples = with_levels(group, store) or group, {}
        for method in filter(methods.__contains__, group.methods):
            trials, outcomes, earlier = group.trials(method), {}, len(failed)
            for trial in trials:
                if batch := store.read(f"{trial.trainings[0].folder}/batch.json"):
                    notes.add(f"{env}, {method}: {batch['note']}")
                if (outcome := _outcome(store, trial)) is None:
                    found["missing"] += 1
                    continue
                found["trials"].append({"env": env, "method": method, "seed": trial.seed} | outcome)
                if "error" in outcome:
                    failed.append({"name": trial.name, "error": outcome["error"]})
                else:
                    outcomes[trial.seed] = outcome
            measure, errors = trials[0].measure, len(failed) - earlier
            samples[method] = Sample(env, method, measure, len(trials), outcomes, errors)
        baseline, timed = samples.get(group.baseline or ""), samples.get(group.time_baseline or "")
        for sample in samples.values():
            found["summary"].append(summarise(sample, baseline, timed))
            found["noise"] += noise_rows(sample, baseline)
        found["figures"] += msgspec.to_builtins(list(figures(env, list(samples.values()))))
    found["tables"] = tables({"summary": found["summary"], "noise": found["noise"]})
    found["ok"], found["notes"] = not failed, sorted(notes)
    return found


def _outcome(store: Store, trial: TrialSpec) -> Outcome | None:
    """Messages in format 1 may hold paths and secrets."""
    outcome = store.read(trial.record)
    for part, key in ((outcome, "error"), ((outcome or {}).get("risk"), "refusal")):
        if part and key in part:
            part[key] = error_text(trial, part[key])
    return outcome


def write_results(results: Mapping[str, Any], folder: Path) -> None:
    """JSON and CSV. Single trials, which may be very many, stay out of the report's file."""
    brief = {key: value for key, value in results.items() if key not in ("trials", "out")}
    for name, content in ((RESULTS, brief), ("trials.json", results["trials"])):
        write_atomically(folder / name, msgspec.json.format(msgspec.json.encode(content)))
    for name, key in (("results", "summary"), ("trials", "trials"), ("noise", "noise")):
        if results[key]:
            write_atomically(folder / f"{name}.csv", as_csv(results[key]))
        elif is_ours(folder / f"{name}.csv"):
            (folder / f"{name}.csv").unlink(missing_ok=True)


def is_ours(path: Path) -> bool:
    """Whether one of a sweep's files is absent, or there because a sweep wrote it."""
    if not path.exists():
        return True
    if not (path.is_file() and path.with_name(_MARK).exists()):
        return False
    if path.name not in _BEGINNINGS:
        return is_replaceable(path)
    with path.open("rb") as file:
        head = file.read(len(_BEGINNINGS[path.name]))
    return head == b"[]" or _BEGINNINGS[path.name].startswith(head)


def claim_folder(folder: Path, groups: Mapping[str, Group]) -> None:
    """Mark a folder as a sweep's, unless the results would replace files of another origin."""
    if (folder / NAME).exists() or folder.is_file():
        raise SurefootError(f"{folder} is a file or a run. Name another folder for the sweep.")
    noisy = any(trial.measure.noise for g in groups.values() for trial, _ in g.methods.values())
    names = [name for name in (*_BEGINNINGS, "report.html") if noisy or name != "noise.csv"]
    if clashes := ", ".join(name for name in names if not is_ours(folder / name)):
        raise SurefootError(
            f"The results would replace {clashes} in {folder}, which no sweep wrote. "
            "Name another folder, or move that away."
        )
    if not (folder / _MARK).exists():
        write_atomically(folder / _MARK, b"")


def remember_names(folder: Path, groups: Mapping[str, Group]) -> None:
    """Note where these methods' runs go, so that other code or defaults can still find them."""
    known = _known_names(folder)
    for trial, _ in (entry for group in groups.values() for entry in group.methods.values()):
        known[trial.request] = list(dict.fromkeys([trial.names, *known.get(trial.request, ())]))
    write_atomically(folder / _MARK, msgspec.json.encode(known))


def as_stored(
    folder: Path, groups: Mapping[str, Group], store: Store
) -> tuple[dict[str, Group], list[str]]:
    """The groups, with each method that this code has not run led to its newest earlier runs.

    Returns a note on those methods too. One method's seeds never come from different code.
    """
    known, found, notes = _known_names(folder), {}, []
    for env, group in groups.items():
        methods = dict(group.methods)
        for method, (first, seeds) in group.methods.items():
            for names in (first.names, *known.get(first.request, ()), first.format1_names):
                renamed = {method: (first.named(names), seeds)}
                trials = replace(group, methods=renamed).trials(method)
                if any((store.path / trial.trainings[0].folder).exists() for trial in trials):
                    methods |= renamed
                    break
        found[env] = replace(group, methods=methods)
        if earlier := [m for m, (t, _) in methods.items() if t != group.methods[m][0]]:
            notes.append(
                f"{env}: the results of {', '.join(earlier)} come from earlier code. "
                "Running the sweep makes them anew."
            )
    return found, notes


def _known_names(folder: Path) -> dict[str, list[Names]]:
    try:
        return msgspec.json.decode((folder / _MARK).read_bytes(), type=dict[str, list[Names]])
    except msgspec.DecodeError:  # it is empty in format 1
        return {}
