"""From a run's checkpoints and log to its delivered policy."""

import math
from dataclasses import replace
from typing import NamedTuple

from surefoot.core.arrays import stream
from surefoot.core.conditions import parse_perturb
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import BadFile
from surefoot.core.imports import Functions
from surefoot.core.results import ALONE, Built
from surefoot.ensemble.assembly import NO_SUBSETS, Assembly
from surefoot.ensemble.candidates import RISK_VOTES, recipe_of
from surefoot.ensemble.delivery import Delivery, store_delivery, stored_policy
from surefoot.ensemble.race import NO_RACE, outright_race, race
from surefoot.ensemble.rescue import rescue
from surefoot.ensemble.voting import CriticVote, Ensemble
from surefoot.envs.deviations import deviations_of
from surefoot.envs.simulator import Simulator
from surefoot.runs.run import Run
from surefoot.runs.writer import RunWriter
from surefoot.safety.calibration import calibrate, calibration_reserve

# Results that a new policy outdates.
_OF_THE_POLICY = ("ensemble", "risk", "closing", "evaluations", "stress", "shown")
_LONGEST_RACE = 5000  # beyond this, steps do more good in training
_OUTCOMES = {
    "better": ("ensemble", "It beat the last checkpoint in the race."),
    "undecided": ("ensemble", "The race was undecided: it was too short to tell the two apart."),
    "worse": ("last", "The ensemble was behind in the race."),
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


def perturb_as_trained(simulator: Simulator, run: Run) -> None:
    """Have the policy chosen and calibrated under the perturbations that it trained under."""
    trained = run.trained_with
    simulator.perturb = parse_perturb(trained.perturb)
    if simulator.perturb:
        log = run.visits()
        simulator.deviations = deviations_of(simulator, log.obs, log.state, trained.noise_units)


def deliver(
    writer: RunWriter,
    settings: EnsembleSettings,
    simulator: Simulator | None,
    steps: Reserve,
    seed: int,
    functions: Functions,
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
    if settings.ensemble == "none":
        # Read first, since a broken one must not replace a working ensemble.
        policy = stored_policy(writer.run, "last")
        store_delivery(writer, None)
        facts = NO_SUBSETS | {"members": []} | _verdict("last", "No ensemble was asked for.")
    else:
        for_race = steps.validation * settings.race
        if _validates(settings) and not open_ended:
            for_race //= 3
        budget = math.inf if open_ended else steps.validation - for_race
        ensemble, facts = Assembly(writer, settings, simulator, budget, seed, functions).build()
        _explain(writer, facts["vote"], simulator is None, absent)
        ensemble, raced = _race(writer, ensemble, simulator, settings.race, for_race, seed)
        facts |= raced
        facts["validation_steps"] += facts.get("race", NO_RACE)["steps"]
        if facts["delivered"] == "ensemble" and facts.get("margin", 0) == ALONE:
            facts["reason"] += f" Checkpoint {facts['favourite']} acts alone."
        store_delivery(writer, Delivery(ensemble, facts["delivered"] == "ensemble"))
        policy = stored_policy(writer.run, vote=functions.get("vote"))
    manifest.results["ensemble"] = {"method": settings.ensemble, **facts}
    risk = calibrate(writer, policy, settings.horizon, simulator, steps.calibration, seed)
    manifest.results["risk"] = {"refused": risk} if isinstance(risk, str) else risk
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
) -> tuple[Ensemble, Built]:
    """The ensemble, perhaps with another favourite, and whether it is to be delivered."""
    run, rng = writer.run, stream(seed, "race")
    if not wanted:
        return ensemble, _verdict("ensemble", "No race was asked for.")
    if len(run.manifest.checkpoints) == 1 and not run.manifest.latest:
        return ensemble, _verdict("last", "It is the only checkpoint, so there was no race.")
    if run.trained_with.teacher_steps and not run.trained_with.joined:
        return _race_the_teacher(writer, ensemble, simulator, steps, seed)
    if simulator is None:
        return ensemble, _verdict("ensemble", "With no simulator at hand, the race was skipped.")
    try:
        last = stored_policy(run, "last")
    except BadFile:
        return ensemble, _verdict("ensemble", "The last checkpoint is broken, so none raced it.")
    acting, vote = ensemble.without_idle_members(), ensemble.vote
    if acting.checkpoints != last.checkpoints:
        visited = run.visited_states(simulator.state_space, seed)
        result, episodes = race(simulator, acting, last, steps, rng, visited)
        writer.count("validation", result["steps"], resets=episodes)
        return ensemble, _verdict(*_OUTCOMES[result["verdict"]]) | {"race": result}
    result, reason = NO_RACE, "There was nothing to decide, so no step went to a race."
    chosen: Built = {}
    if isinstance(vote, CriticVote) and not vote.model_based:
        actors = dict(zip(ensemble.checkpoints, ensemble.pool.actors(), strict=True))
        favourite, result, episodes = rescue(run, actors, simulator, steps, rng)
        writer.count("validation", result["steps"], resets=episodes)
        vote = replace(vote, favourite=ensemble.checkpoints.index(favourite))
        ensemble = replace(ensemble, vote=vote)
        if result["verdict"] == "better":
            chosen = {"favourite": favourite}
            reason = "The last checkpoint kept failing in the race, and an earlier one did not."
        elif result["steps"]:
            reason = "The race showed no checkpoint to be safer than the last."
    return ensemble, _verdict("ensemble", reason) | {"race": result.copy()} | chosen


def _race_the_teacher(
    writer: RunWriter, ensemble: Ensemble, simulator: Simulator | None, steps: int, seed: int
) -> tuple[Ensemble, Built]:
    """Checkpoint 0 copies the teacher. It acts, unless the ensemble does better in episodes."""
    acting, copy, result = ensemble.without_idle_members(), stored_policy(writer.run, 0), NO_RACE
    if simulator and acting.checkpoints != copy.checkpoints:
        result = outright_race(simulator, acting, copy, steps, stream(seed, "race"))
        writer.count("validation", result["steps"], resets=2 * result["pairs"])
    raced: Built = {"race": result.copy()}
    if result["verdict"] == "better":
        return ensemble, _verdict("ensemble", "It beat the teacher's copy in the race.") | raced
    if isinstance(vote := ensemble.vote, CriticVote) and ensemble.checkpoints[0] == 0:
        copy = replace(ensemble, vote=replace(vote, favourite=0, margin=None))
    raced |= {"members": list(copy.checkpoints), "favourite": 0, "margin": ALONE}
    who = "Training did not" if simulator else "With no simulator at hand, nothing could"
    return copy, _verdict("ensemble", f"{who} beat the teacher's copy.") | raced


def _verdict(delivered: str, reason: str) -> Built:
    return {"delivered": delivered, "reason": reason}
