"""Gathering what exists of a sweep, and writing it as JSON and CSV."""

import csv
import io
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from surefoot.experiments.figures import figures
from surefoot.experiments.folder import is_ours
from surefoot.experiments.noise_levels import pilot_trials, with_levels
from surefoot.experiments.planning import Group
from surefoot.experiments.store import Outcome, Store, error_text
from surefoot.experiments.summary import Row, Sample, noise_rows, summarise
from surefoot.experiments.tables import tables
from surefoot.experiments.trials import Trial
from surefoot.report.schema import RESULTS
from surefoot.runs.files import write_atomically

FORMAT = 1
_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r", "\n")


def gather(
    title: str, groups: Mapping[str, Group], methods: Collection[str], store: Store
) -> dict[str, Any]:
    """The results of every stored trial of some methods."""
    found: dict[str, list[Row]] = {key: [] for key in ("figures", "summary", "noise", "trials")}
    failed, missing, notes = [], 0, []
    for env, group in groups.items():
        for trial in pilot_trials(group):
            if error := (_outcome(store, trial) or {}).get("error"):
                failed.append({"name": trial.name, "error": error})
        group, samples = with_levels(group, store) or group, {}
        for method in filter(methods.__contains__, group.methods):
            trials, outcomes, errors = group.trials(method), {}, []
            for trial in trials:
                if batch := store.read(f"{trial.trainings[0].folder}/batch.json"):
                    notes.append(f"{env}, {method}: {batch['note']}")
                if (outcome := _outcome(store, trial)) is None:
                    missing += 1
                    continue
                found["trials"].append({"env": env, "method": method, "seed": trial.seed} | outcome)
                if "error" in outcome:
                    errors.append({"name": trial.name, "error": outcome["error"]})
                else:
                    outcomes[trial.seed] = outcome
            failed += errors
            measure = trials[0].measure
            samples[method] = Sample(env, method, measure, len(trials), outcomes, len(errors))
        baseline, timed = samples.get(group.baseline or ""), samples.get(group.time_baseline or "")
        for sample in samples.values():
            found["summary"].append(summarise(sample, baseline, timed))
            found["noise"] += noise_rows(sample, baseline)
        found["figures"] += figures(env, list(samples.values()))
    head = {"format": FORMAT, "title": title, "ok": not failed, "missing": missing}
    return head | {"tables": tables(found), "failed": failed, "notes": sorted(set(notes))} | found


def _outcome(store: Store, trial: Trial) -> Outcome | None:
    """Messages in format 1 may hold paths and secrets."""
    outcome = store.read(trial.record)
    for part, key in ((outcome, "error"), ((outcome or {}).get("risk"), "refusal")):
        if part and key in part:
            part[key] = error_text(trial, part[key])
    return outcome


def write_results(results: Mapping[str, Any], folder: Path) -> None:
    """JSON and CSV. Single trials, which may be very many, stay out of the report's file."""
    brief = {key: value for key, value in results.items() if key != "trials"}
    for name, content in ((RESULTS, brief), ("trials.json", results["trials"])):
        write_atomically(folder / name, msgspec.json.format(msgspec.json.encode(content)))
    for name, key in (("results", "summary"), ("trials", "trials"), ("noise", "noise")):
        if results[key]:
            write_atomically(folder / f"{name}.csv", _as_csv(results[key]))
        elif is_ours(folder / f"{name}.csv"):
            (folder / f"{name}.csv").unlink(missing_ok=True)


def _as_csv(rows: Sequence[Row]) -> bytes:
    flat = [{k: _cell(v) for k, v in row.items() if not isinstance(v, list | dict)} for row in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in flat for key in row)))
    writer.writeheader()
    writer.writerows(flat)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_MARKS)
    return f"'{value}" if risky else value
