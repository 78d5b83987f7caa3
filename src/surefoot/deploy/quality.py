"""Testing the stated probability of failure on fresh episodes, which choose nothing."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np

from surefoot.core.arrays import stream
from surefoot.core.errors import SurefootError, explaining_memory
from surefoot.core.guard_settings import QualitySettings
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.state_space import StateSpace
from surefoot.deploy.policy import load
from surefoot.ensemble.build import visited_states
from surefoot.ensemble.guard import Guard
from surefoot.ensemble.guard_episodes import (
    Trace,
    labelled,
    one_decision_each,
    peaks_before_failure,
    trace_episodes,
)
from surefoot.ensemble.own import VoteFunction
from surefoot.ensemble.probabilities import quality
from surefoot.envs.reopening import reopen_simulator
from surefoot.envs.task import EnvLike, Task
from surefoot.evaluation.rollouts import draw_starts
from surefoot.evaluation.statistics import rate_interval
from surefoot.runs.run import Run, RunLike
from surefoot.runs.writer import RunWriter

_MOST_STEPS = 50_000_000


@explaining_memory()
def risk_quality(
    run: RunLike,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    miss_rate: float | None = None,
    notice: int | None = None,
    compiled: bool | None = None,
    env: EnvLike | None = None,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    vote: VoteFunction | str | None = None,
) -> dict[str, Any]:
    """Score the risk of one random decision from each of many short, fresh episodes.

    Starts are wide where calibration's were. The result holds `auroc`, `calibration_error`,
    `brier`, `base_brier`, `failures`, `episodes` and `reliability`. With `miss_rate` it adds the
    `threshold`, the share of failing episodes that it `missed`, and `false_alarms`: the share of
    the other episodes in which it escalated.

    Args:
        run: The run's folder. The steps are entered in its ledger, apart from the budget.
        episodes: How many, by default 2,000.
        seed: Decides the starts and the decisions.
        miss_rate: As for `load`.
        notice: As for `load`.
        compiled: False keeps a compiled port from standing in for the environment.
        env: The environment, needed when the run did not come from a registered id.
        failure: The failure rule, needed when the run's was a function.
        state_space: The state space, for wide starts in a simulator of your own.
        vote: Your own vote, where the ensemble was built with one.
    """
    asked = parse(QualitySettings, {"episodes": episodes, "seed": seed, "compiled": compiled})
    stored, policy = Run(run), load(run, miss_rate=miss_rate, notice=notice, vote=vote)
    if (guard := policy.guard) is None:
        raise SurefootError(f"{stored.path} states no risk. {policy.no_risk_reason}")
    if asked.episodes * guard.length > _MOST_STEPS:
        raise SurefootError(
            f"One call takes at most {_MOST_STEPS:,} steps. Ask for fewer episodes."
        )
    manifest, rng = stored.manifest, stream(asked.seed, "risk quality")
    task = Task(env, failure, state_space)  # type: ignore[arg-type]
    with closing(reopen_simulator(manifest, task, asked.compiled)) as simulator:
        visited = visited_states(stored, simulator, asked.seed)
        starts = draw_starts(simulator, asked.episodes, rng, guard.wide, visited)
        traces = trace_episodes(simulator, policy.ensemble, guard, starts, guard.length)
    judged = [labelled(trace, guard.horizon, guard.length) for trace in traces]
    result = quality(*one_decision_each(judged, rng))
    result |= {"horizon": guard.horizon, "steps": sum(len(trace.failed) for trace in traces)}
    if policy.threshold is not None:
        alarms = _alarms(traces, guard, policy.threshold, int(notice or 1))
        result |= {"miss_rate": miss_rate, "threshold": policy.threshold} | alarms
    # A run that is read-only, or in use, is measured all the same.
    with suppress(SurefootError, OSError), RunWriter(stored) as writer:
        writer.count("evaluation", result["steps"], resets=len(traces))
        writer.count_check(simulator)
        writer.commit()
    return result


def _alarms(traces: Sequence[Trace], guard: Guard, threshold: float, notice: int) -> dict[str, Any]:
    missed = peaks_before_failure(traces, guard.horizon)[:, notice - 1] < threshold
    safe = (labelled(t, guard.horizon, guard.length) for t in traces if not t.failed.any())
    false_alarms = np.array([risks.max() >= threshold for risks, _ in safe], bool)
    result: dict[str, Any] = {"failing_episodes": len(missed)}
    # Copies of one episode are one episode.
    varied = any(not np.array_equal(trace.scores, traces[0].scores) for trace in traces)
    for name, flags in (("missed", missed), ("false_alarms", false_alarms)):
        count, hits = len(flags), int(flags.sum())
        result[name] = hits / count if count else None
        result[f"{name}_interval"] = rate_interval(hits, count) if count and varied else None
    return result
