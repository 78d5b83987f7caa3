"""From a run's checkpoints and log to its delivered policy."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from surefoot.core.arrays import Array, stream
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import BadFile
from surefoot.ensemble.assembly import NO_SUBSETS, Assembly
from surefoot.ensemble.calibration import calibrate, calibration_reserve
from surefoot.ensemble.critic import ALWAYS, CriticVote, favouring, without_idle_members
from surefoot.ensemble.delivery import Delivery, store_delivery, stored_policy
from surefoot.ensemble.recipe import RISK_VOTES, recipe_of
from surefoot.ensemble.rescue import rescue
from surefoot.ensemble.voting import Ensemble
from surefoot.envs.simulator import Simulator
from surefoot.evaluation.race import NO_RACE, race
from surefoot.runs.run import Run
from surefoot.runs.writer import RunWriter

_OF_THE_POLICY = ("ensemble", "risk", "closing", "evaluations")  # results that a new one outdates
_LONGEST_RACE = 5000  # beyond this, steps do more good in training
_OUTCOMES = {
    "better": ("ensemble", "It beat the last checkpoint in the race."),
    "undecided": ("ensemble", "The race was undecided: it was too short to tell the two apart."),
    "worse": ("last", "The ensemble was clearly worse in the race."),
}


class Reserve(NamedTuple):
    """The steps that building may spend."""

    validation: int  # the race included
    calibration: int


def reserve(settings: EnsembleSettings, budget: int, has_failure_rule: bool) -> Reserve:
    """The shares of a budget that training must leave over."""
    validates = _validates(settings)
    validation = settings.validation_steps
    if validation is None:
        validation = race_reserve(settings, budget) + budget // 5 * validates
    votes = settings.ensemble != "none"
    return Reserve(
        validation if votes and (validates or settings.race) else 0,
        calibration_reserve(settings, budget, votes) if has_failure_rule else 0,
    )


def race_reserve(settings: EnsembleSettings, budget: int) -> int:
    """The race's share of a budget, where the user states none."""
    return min(budget // 10, _LONGEST_RACE) if settings.race else 0


def _validates(settings: EnsembleSettings) -> bool:
    return settings.exhaustive or recipe_of(settings, True).selection != "all"


def visited_states(run: Run, simulator: Simulator, seed: int) -> Array:
    """Logged states that can stand in for a box of wide starts, where the simulator has none."""
    space = simulator.state_space
    if space is None or space.has_box or not run.rows:
        return ()
    log = run.sample(4096, stream(seed, "visited"))
    return log.state[~log.failed]


def deliver(
    writer: RunWriter,
    settings: EnsembleSettings,
    simulator: Simulator | None,
    steps: Reserve,
    seed: int,
    open_ended: bool = False,
    absent: str = "",
) -> None:
    """Build the ensemble, race it against the last checkpoint, and calibrate the winner's risk.

    With `open_ended`, validation takes the steps that it needs, and its reserve is the race's.
    `absent` says why there is no simulator.
    """
    manifest = writer.manifest
    outdated = manifest.results.pop("build_notes", ())
    manifest.notes = [note for note in manifest.notes if note not in outdated]
    manifest.results = {k: v for k, v in manifest.results.items() if k not in _OF_THE_POLICY}
    manifest.guard, earlier_notes = None, len(manifest.notes)
    visited = visited_states(writer.run, simulator, seed) if simulator else ()
    facts: dict[str, Any]
    if settings.ensemble == "none":
        stored_policy(writer.run, "last")  # a broken one must not replace a working ensemble
        store_delivery(writer, None)
        facts = NO_SUBSETS | {"members": []} | _verdict("last", "No ensemble was asked for.")
    else:
        for_race = steps.validation * settings.race
        if _validates(settings) and not open_ended:
            for_race //= 3
        budget = math.inf if open_ended else steps.validation - for_race
        ensemble, facts = Assembly(writer, settings, simulator, budget, seed).build()
        _explain(writer, facts["vote"], simulator is None, absent)
        ensemble, raced = _race(writer, ensemble, simulator, settings.race, for_race, seed, visited)
        facts |= raced
        facts["validation_steps"] += facts.get("race", NO_RACE)["steps"]
        if facts["delivered"] == "ensemble" and facts.get("margin", 0) >= ALWAYS:
            facts["reason"] += f" Checkpoint {facts['favourite']} acts alone, unless it is vetoed."
        store_delivery(writer, Delivery(ensemble, facts["delivered"] == "ensemble"))
    manifest.results["ensemble"] = {"method": settings.ensemble} | facts
    calibrate(writer, settings, simulator, steps.calibration, seed, visited)
    manifest.results["build_notes"] = manifest.notes[earlier_notes:]


def _explain(writer: RunWriter, vote: str, from_log: bool, absent: str) -> None:
    if from_log:
        writer.note(
            "With no simulator at hand, the ensemble was built from the log alone: validation, "
            f"the race and calibration were skipped. {absent}".strip()
        )
    if vote == "critic" and writer.manifest.task.failure == "none":
        writer.note(
            "There is no failure rule, so members are ranked by value alone. Declare one with "
            "failure='terminated' or a function (--failure)."
        )
    if vote in RISK_VOTES and not any(rows.failed.any() for rows in writer.run.pieces()):
        writer.note(
            "The log holds no failure, so risk cannot tell the members apart. "
            "Train from wider starts, or use vote='critic'."
        )


def _race(
    writer: RunWriter,
    ensemble: Ensemble,
    simulator: Simulator | None,
    wanted: bool,
    steps: int,
    seed: int,
    visited: Array,
) -> tuple[Ensemble, dict[str, Any]]:
    """The ensemble, perhaps with another favourite, and whether it is to be delivered."""
    run, rng = writer.run, stream(seed, "race")
    if not wanted:
        return ensemble, _verdict("ensemble", "No race was asked for.")
    if len(run.manifest.checkpoints) == 1 and not run.manifest.latest:
        return ensemble, _verdict("last", "It is the only checkpoint, so there was no race.")
    if simulator is None:
        return ensemble, _verdict("ensemble", "With no simulator at hand, the race was skipped.")
    try:
        last = stored_policy(run, "last")
    except BadFile:
        return ensemble, _verdict("ensemble", "The last checkpoint is broken, so none raced it.")
    acting, vote = without_idle_members(ensemble), ensemble.vote
    if acting.checkpoints != last.checkpoints:
        result = race(simulator, acting, last, steps, rng, visited)
        writer.count("validation", result["steps"], resets=2 * result["pairs"])
        return ensemble, _verdict(*_OUTCOMES[result["verdict"]]) | {"race": result}
    result, reason = NO_RACE, "There was nothing to decide, so no step went to a race."
    chosen = {}
    if isinstance(vote, CriticVote) and not vote.rehearsed:
        actors = dict(zip(ensemble.checkpoints, ensemble.pool.actors(), strict=True))
        favourite, result = rescue(run, actors, simulator, steps, rng)
        writer.count("validation", result["steps"], resets=result.pop("episodes"))
        bonus = favouring(ensemble.checkpoints.index(favourite), len(actors), ALWAYS)
        ensemble = replace(ensemble, vote=replace(vote, bonus=bonus))
        if result["verdict"] == "better":
            chosen = {"favourite": favourite}
            reason = "The last checkpoint kept failing in the race, and an earlier one did not."
        elif result["steps"]:
            reason = "The race showed no checkpoint to be safer than the last."
    return ensemble, _verdict("ensemble", reason) | {"race": dict(result), **chosen}


def _verdict(delivered: str, reason: str) -> dict[str, Any]:
    return {"delivered": delivered, "reason": reason}
