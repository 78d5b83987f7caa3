"""The fresh episodes that a run stores, from its closing and from `evaluate`, in one form."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from surefoot.core.settings import EvaluateSettings
from surefoot.ensemble.critic import ALWAYS
from surefoot.runs.run import Run

Measured = dict[str, Any]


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
        alone = (summary.get("margin") or 0) >= ALWAYS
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
