"""Calibrating the delivered policy's probability of failure.

The log gives a safety critic for free. Some episodes then start where that critic is least sure,
which corrects it with few steps. Any further steps go to episodes from unselected starts, whose
failures are a fair sample and so can back a promised miss rate.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerRow, sigmoid, stream
from surefoot.core.ensemble_settings import RiskSettings
from surefoot.core.protocols import Policy
from surefoot.core.pytrees import is_finite
from surefoot.core.records import Starts, Transitions, starts_at
from surefoot.core.results import Calibration
from surefoot.core.statistics import platt_scaling, reliability
from surefoot.envs.rollouts import can_start_wide, draw_starts, record_episodes
from surefoot.envs.simulator import Simulator
from surefoot.runs.manifest import Manifest
from surefoot.runs.trees import to_tensors
from surefoot.runs.writer import RunWriter
from surefoot.safety.risk import CalibratedRisk, SafetyCritic, fit_safety_critic, sample_log
from surefoot.safety.support import fit_support

FEWEST_HORIZONS = 5  # of steps; with fewer, nothing could be called calibrated
_FOCUSED_HORIZONS = 25
_MOST_BY_DEFAULT = 2000
_CANDIDATES = 2048
_MOST_KEPT_NUMBERS = 4_000_000  # of the observations that join the support

Draw = Callable[[int], Starts]
LONGEST_NOTICE = 100
_MOST_FAILURES = 10_000

Judge = Callable[[Obs, Actions], PerRow]
"""Scores decisions, higher where failure is nearer."""


class Trace(NamedTuple):
    """One episode, step by step."""

    scores: PerRow
    failed: PerRow
    terminated: Array


def calibration_reserve(settings: RiskSettings, budget: int, wanted: bool) -> int:
    """The steps set aside for calibration. Unless `wanted`, only those that the user asks for."""
    if settings.calibration_steps is not None:
        return settings.calibration_steps
    fewest = FEWEST_HORIZONS * settings.horizon
    share = min(budget // 20, max(_MOST_BY_DEFAULT, fewest))
    return share if wanted and share >= fewest else 0


def steps_to_keep_risk(manifest: Manifest, settings: RiskSettings) -> int:
    """The calibration that a new policy needs at least, if the one it replaces states a risk."""
    shortest = min(settings.horizon, manifest.task.episode_cap)
    return FEWEST_HORIZONS * shortest if manifest.guard else 0


def calibrate(
    writer: RunWriter,
    policy: Policy,
    horizon: int,
    simulator: Simulator | None,
    steps: int,
    seed: int,
) -> Calibration | str:
    """Store the risk model of `policy` and return what it took, or the reason for having none."""
    own, rng = writer.run, stream(seed, "calibration")
    run = own.logged(and_own=True)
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
    critic = fit_safety_critic(run, sample, policy, horizon, rng)
    if not is_finite(critic):
        return "The risk model diverged. Build the ensemble with another `seed`."

    seen: list[Array] = []
    room = _MOST_KEPT_NUMBERS

    def score(obs: Obs, actions: Actions) -> Array:
        nonlocal room
        if (room := room - obs.size) > 0:
            seen.append(obs)
        return critic(obs, actions)

    def spend(budget: int, draw: Draw, length: int) -> list[Trace]:
        traces: list[Trace] = []
        while count := budget // length:  # episodes that end early pay for further ones
            traces += trace_episodes(simulator, policy, score, draw(count).cut_at(length))
            spent = _steps_of(traces[-count:])
            writer.count("calibration", spent, resets=count)
            budget -= spent
        return traces

    with_states = own.sample(_CANDIDATES, rng) if own.manifest.data and own.rows else sample.log
    unsure = _unsure_starts(simulator, policy, critic, with_states, rng)
    focused = spend(min(steps, _FOCUSED_HORIZONS * short), unsure, short) if unsure else []
    visited = own.visited_states(simulator.state_space, seed)
    wide = can_start_wide(simulator, visited)
    # From the environment's own resets, failures take longer to come.
    length = min(cap, 2 * horizon if wide else max(2 * horizon, steps // 4))
    fair = spend(
        steps - _steps_of(focused), lambda n: draw_starts(simulator, n, rng, wide, visited), length
    )
    judged = [labelled(trace, horizon, short) for trace in focused]
    judged += [labelled(trace, horizon, length) for trace in fair]
    logits, labels = map(np.concatenate, zip(*judged, strict=True))
    # An episode's decisions depend on each other, so on average they count once. Dividing by each
    # episode's own length would favour those that a failure cut short.
    weight, first = np.ones(len(labels)), len(focused)  # those have one decision each
    weight[first:] = len(fair) / max(len(labels) - first, 1)
    slope, offset = platt_scaling(logits, labels, weight)
    peaks = peaks_before_failure(fair, horizon)
    risk_model = CalibratedRisk(
        critic, peaks, slope, offset, horizon, length, wide, fit_support(run, seen)
    )
    writer.manifest.guard = writer.store("policy/guard", to_tensors(risk_model))
    shown = rng.choice(len(labels), len(judged), p=weight / weight.sum())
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
        "reliability": reliability(risk_model.probability(logits[shown]), labels[shown]),
    }


def _steps_of(traces: list[Trace]) -> int:
    return sum(len(trace.failed) for trace in traces)


def _unsure_starts(
    simulator: Simulator,
    policy: Policy,
    critic: SafetyCritic,
    log: Transitions,
    rng: np.random.Generator,
) -> Draw | None:
    """Draws of logged states by the variance of their risk; None where none can be set."""
    space = simulator.state_space
    if space is None or not log.state.size:
        return None
    rows = rng.permutation(len(log.state))[:_CANDIDATES]
    rows = rows[space.allows(log.state[rows])]
    if not len(rows):
        return None
    risk = sigmoid(np.float64(critic(log.obs[rows], policy(log.obs[rows]).action)))
    variance = risk * (1 - risk) + 1e-9
    chance = variance / variance.sum()
    return lambda count: starts_at(log.state[rng.choice(rows, count, p=chance)], rng)


def trace_episodes(
    simulator: Simulator, policy: Policy, score: Judge, starts: Starts
) -> list[Trace]:
    """Run an episode from each start, and score each of its decisions."""

    def trace(rows: Transitions) -> Trace:
        return Trace(score(rows.obs, rows.action), rows.failed, rows.terminated)

    return record_episodes(simulator, policy, starts, trace)


def labelled(trace: Trace, horizon: int, length: int) -> tuple[Array, Array]:
    """The scores of the decisions that can be judged, and whether each failed within `horizon`.

    Decisions less than `horizon` before the cut are left out even where they failed: keeping
    those alone would overstate the risk. The first decision always counts.
    """
    steps = len(trace.failed)
    cut = length if np.any(trace.terminated) else steps
    decisions = np.arange(min(max(cut - horizon + 1, 1), steps))
    so_far = np.concatenate([[0], np.cumsum(trace.failed)])
    fails = so_far[np.minimum(decisions + horizon, steps)] > so_far[decisions]
    return trace.scores[decisions], fails


def peaks_before_failure(traces: Sequence[Trace], horizon: int) -> Array:
    """The highest score with which each failing episode's first failure was announced.

    Column k holds the highest among the decisions from `horizon` down to k + 1 steps before the
    failure. An episode that is shorter than that offers its first decision.
    """
    notices = np.arange(min(horizon, LONGEST_NOTICE))
    rows: list[Array] = []
    for trace in traces:
        if trace.failed.any() and len(rows) < _MOST_FAILURES:
            window = trace.scores[: trace.failed.argmax() + 1][-horizon:]
            rows.append(np.maximum.accumulate(window)[np.maximum(len(window) - 1 - notices, 0)])
    return np.array(rows, np.float32).reshape(-1, len(notices))
