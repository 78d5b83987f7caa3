"""From a run's checkpoints and log to its delivered policy."""

from typing import Any, NamedTuple

from surefoot.core.arrays import Array, stream
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import SurefootError
from surefoot.core.networks import Pool
from surefoot.ensemble.calibration import calibrate, calibration_reserve
from surefoot.ensemble.critic_fit import fit_critic_vote
from surefoot.ensemble.delivery import Delivery, store_delivery
from surefoot.ensemble.voting import Ensemble, single
from surefoot.envs.simulator import Simulator
from surefoot.evaluation.race import race
from surefoot.runs.run import Run
from surefoot.runs.writer import RunWriter


class Reserve(NamedTuple):
    """The steps that building may spend."""

    validation: int
    calibration: int


def reserve(settings: EnsembleSettings, budget: int, has_failure_rule: bool) -> Reserve:
    """The shares of a budget that training must leave over."""
    validation = budget // 10 if settings.validation_steps is None else settings.validation_steps
    votes = settings.ensemble != "none"
    return Reserve(
        validation * votes, calibration_reserve(settings, budget, votes and has_failure_rule)
    )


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
) -> None:
    """Build the ensemble, race it against the last checkpoint, and calibrate the winner's risk."""
    visited = visited_states(writer.run, simulator, seed) if simulator else ()
    _choose(writer, settings, simulator, steps, seed, visited)
    calibrate(writer, settings, simulator, steps.calibration, seed, visited)


def _choose(
    writer: RunWriter,
    settings: EnsembleSettings,
    simulator: Simulator | None,
    steps: Reserve,
    seed: int,
    visited: Array,
) -> None:
    run = writer.run
    if settings.ensemble == "none":
        store_delivery(writer, None)
        writer.manifest.results["ensemble"] = _verdict("last", "No ensemble was asked for.")
        return
    if settings.ensemble != "critic":
        raise SurefootError("Only the critic vote is available.")
    actors = run.actors()
    pool = Pool.of(actors)
    vote = fit_critic_vote(run, pool, settings, stream(seed, "critic"))
    ensemble = Ensemble(pool, vote, tuple(range(len(pool))))
    if run.manifest.task.failure == "none":
        writer.note(
            "There is no failure rule, so members are ranked by value alone. Declare one with "
            "failure='terminated' or a function (--failure)."
        )
    if simulator is None:
        verdict = _verdict("ensemble", "With no simulator at hand, the race was skipped.")
    else:
        last = single(actors[-1], len(actors) - 1)
        result = race(simulator, ensemble, last, steps.validation, stream(seed, "race"), visited)
        writer.count("validation", result["steps"], resets=2 * result["pairs"])
        verdict = _verdict(*_OUTCOMES[result["verdict"]]) | {"race": result}
    store_delivery(writer, Delivery(ensemble, verdict["delivered"] == "ensemble"))
    members = list(ensemble.checkpoints)
    writer.manifest.results["ensemble"] = verdict | {"method": "critic", "members": members}


_OUTCOMES = {
    "better": ("ensemble", "It beat the last checkpoint in the race."),
    "undecided": ("ensemble", "The race was undecided: it was too short to tell the two apart."),
    "worse": ("last", "The ensemble was clearly worse in the race."),
}


def _verdict(delivered: str, reason: str) -> dict[str, Any]:
    return {"delivered": delivered, "reason": reason}
