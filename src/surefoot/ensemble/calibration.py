"""Calibrating the delivered policy's probability of failure.

The log gives a forecast for free. Some episodes then start where that forecast is least sure,
which corrects it with few steps. Any further steps go to episodes from unselected starts, whose
failures are a fair sample and so can back a promised miss rate.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from surefoot.core.arrays import Array, sigmoid, stream
from surefoot.core.guard_settings import GuardSettings
from surefoot.core.protocols import Policy
from surefoot.core.records import Starts, Transitions, starts_at
from surefoot.ensemble.delivery import FEWEST_HORIZONS, stored_policy
from surefoot.ensemble.guard import Forecast, Guard
from surefoot.ensemble.guard_episodes import (
    Trace,
    labelled,
    one_decision_each,
    peaks_before_failure,
    trace_episodes,
)
from surefoot.ensemble.guard_fit import act_in_chunks, fit_forecast, sample_log
from surefoot.ensemble.probabilities import platt_scaling, reliability
from surefoot.ensemble.support import fit_support
from surefoot.envs.simulator import Simulator
from surefoot.evaluation.rollouts import can_start_wide, draw_starts
from surefoot.runs.trees import to_tensors
from surefoot.runs.writer import RunWriter

_FOCUSED_HORIZONS = 25
_MOST_BY_DEFAULT = 2000
_CANDIDATES = 2048
_MOST_KEPT_NUMBERS = 4_000_000  # of the observations that join the support

Draw = Callable[[int], Starts]


def calibration_reserve(settings: GuardSettings, budget: int, wanted: bool) -> int:
    """The steps set aside for calibration. Unless `wanted`, only those that the user asks for."""
    if settings.calibration_steps is not None:
        return settings.calibration_steps
    fewest = FEWEST_HORIZONS * settings.horizon
    share = min(budget // 20, max(_MOST_BY_DEFAULT, fewest))
    return share if wanted and share >= fewest else 0


def calibrate(
    writer: RunWriter,
    settings: GuardSettings,
    simulator: Simulator | None,
    steps: int,
    seed: int,
    visited: Array,
) -> None:
    """Give the policy that the run now delivers its risk model, or record why it has none."""
    writer.manifest.guard = None
    outcome = _calibrated(writer, settings.horizon, simulator, steps, seed, visited)
    writer.manifest.results["risk"] = {"refused": outcome} if isinstance(outcome, str) else outcome


def _calibrated(
    writer: RunWriter,
    horizon: int,
    simulator: Simulator | None,
    steps: int,
    seed: int,
    visited: Array,
) -> dict[str, Any] | str:
    """Store a guard and return the facts about it, or return the reason for having none."""
    run, rng = writer.run, stream(seed, "calibration")
    if run.manifest.task.failure == "none":
        return "There is no failure rule. Declare one with failure='terminated' or a function."
    if (sample := sample_log(run, horizon, rng)) is None:
        return (
            "The log holds no failure, so nothing shows what leads to one. "
            "Train from wider starts, or check the failure rule."
        )
    if simulator is None:
        return "No simulator was at hand for calibration. Build the ensemble with `env` (--env)."
    cap = simulator.record.episode_cap
    short = min(horizon, cap)
    if steps < FEWEST_HORIZONS * short:
        return (
            f"Calibration had {steps:,} steps, and needs at least {FEWEST_HORIZONS * short:,}. "
            "Raise `calibration_steps` (--calibration-steps)."
        )
    policy = stored_policy(run)
    forecast = fit_forecast(run, sample, policy, horizon, rng)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(forecast)):
        return "The risk model diverged. Build the ensemble with another `seed`."

    seen: list[Array] = []
    room = _MOST_KEPT_NUMBERS

    def score(obs: Array, actions: Array) -> Array:
        nonlocal room
        if (room := room - obs.size) > 0:
            seen.append(obs)
        return forecast(obs, actions)

    def spend(budget: int, draw: Draw, length: int) -> list[Trace]:
        traces: list[Trace] = []
        while count := budget // length:  # episodes that end early pay for further ones
            traces += trace_episodes(simulator, policy, score, draw(count), length)
            spent = _steps_of(traces[-count:])
            writer.count("calibration", spent, resets=count)
            budget -= spent
        return traces

    unsure = _unsure_starts(simulator, policy, forecast, sample.log, rng)
    focused = spend(min(steps, _FOCUSED_HORIZONS * short), unsure, short) if unsure else []
    wide = can_start_wide(simulator, visited)
    # From the environment's own resets, failures take longer to come.
    length = min(cap, 2 * horizon if wide else max(2 * horizon, steps // 4))
    fair = spend(
        steps - _steps_of(focused), lambda n: draw_starts(simulator, n, rng, wide, visited), length
    )
    judged = [labelled(trace, horizon, short) for trace in focused]
    judged += [labelled(trace, horizon, length) for trace in fair]
    # The decisions of an episode depend on each other, so together they count once.
    weight = np.concatenate([np.full(len(fails), 1 / len(fails)) for _, fails in judged])
    logits, labels = map(np.concatenate, zip(*judged, strict=True))
    slope, offset = platt_scaling(logits, labels, weight)
    peaks = peaks_before_failure(fair, horizon)
    guard = Guard(forecast, peaks, slope, offset, horizon, length, wide, fit_support(run, seen))
    writer.manifest.guard = writer.store("policy/guard", to_tensors(guard))
    logit, fails = one_decision_each(judged, rng)
    failures = sum(bool(trace.failed.any()) for trace in focused + fair)
    if not failures:
        writer.note(
            "No calibration episode failed, so high risks rest on the training log alone. "
            "More `calibration_steps`, or wider starts, would test them."
        )
    return {
        "horizon": horizon,
        "episodes": len(judged),
        "failures": failures,
        "steps": _steps_of(focused + fair),
        "conformal_failures": len(peaks),
        "reliability": reliability(guard.probability(logit), fails),
    }


def _steps_of(traces: list[Trace]) -> int:
    return sum(len(trace.failed) for trace in traces)


def _unsure_starts(
    simulator: Simulator,
    policy: Policy,
    forecast: Forecast,
    log: Transitions,
    rng: np.random.Generator,
) -> Draw | None:
    """Draws of logged states by the variance of their forecast; None where none can be set."""
    space = simulator.state_space
    if space is None or not log.state.size:
        return None
    rows = rng.permutation(len(log.state))[:_CANDIDATES]
    rows = rows[space.allows(log.state[rows])]
    if not len(rows):
        return None
    risk = sigmoid(np.float64(forecast(log.obs[rows], act_in_chunks(policy, log.obs[rows]))))
    variance = risk * (1 - risk) + 1e-9
    chance = variance / variance.sum()
    return lambda count: starts_at(log.state[rng.choice(rows, count, p=chance)], rng)
