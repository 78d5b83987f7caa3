"""Testing the stated probability of failure on fresh test episodes."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.errors import SurefootError, explaining_memory
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.results import Interval, RiskQuality
from surefoot.core.settings import QualitySettings
from surefoot.core.state_space import StateSpace
from surefoot.core.statistics import quality, rate_interval
from surefoot.ensemble.voting import VoteFunction
from surefoot.envs.identity.reopening import reopen_simulator
from surefoot.envs.rollouts import draw_starts
from surefoot.envs.task import EnvLike, Task
from surefoot.evaluation.filing import count_test_steps
from surefoot.policies.policy import load
from surefoot.runs.run import Run, RunLike
from surefoot.safety.calibration import (
    Trace,
    labelled,
    one_decision_each,
    peaks_before_failure,
    trace_episodes,
)
from surefoot.safety.risk import CalibratedRisk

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
) -> RiskQuality:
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
        compiled: False keeps a JAX environment from standing in for the environment.
        env: The environment, needed when the run did not come from a registered id.
        failure: The failure rule, needed when the run's was a function.
        state_space: The state space, for wide starts in a simulator of your own.
        vote: Your own vote, where the ensemble was built with one.
    """
    asked = parse(QualitySettings, {"episodes": episodes, "seed": seed, "compiled": compiled})
    stored, policy = Run(run), load(run, miss_rate=miss_rate, notice=notice, vote=vote)
    if (risk_model := policy.guard) is None:
        raise SurefootError(f"{stored.path} states no risk. {policy.no_risk_reason}")
    if asked.episodes * risk_model.length > _MOST_STEPS:
        raise SurefootError(
            f"One call takes at most {_MOST_STEPS:,} steps. Ask for fewer episodes."
        )
    manifest, rng = stored.manifest, stream(asked.seed, "risk quality")
    task = Task(env, failure, state_space)
    with closing(reopen_simulator(manifest, task, asked.compiled)) as simulator:
        visited = stored.visited_states(simulator.state_space, asked.seed)
        starts = draw_starts(simulator, asked.episodes, rng, risk_model.wide, visited)
        traces = trace_episodes(
            simulator, policy.ensemble, risk_model, starts.cut_at(risk_model.length)
        )
    judged = [labelled(trace, risk_model.horizon, risk_model.length) for trace in traces]
    result = quality(*one_decision_each(judged, rng))
    result |= {"horizon": risk_model.horizon, "steps": sum(len(trace.failed) for trace in traces)}
    if policy.threshold is not None:
        result["miss_rate"] = miss_rate
        result |= _alarms(traces, risk_model, policy.threshold, int(notice or 1))
    count_test_steps(stored, simulator, result["steps"], len(traces))
    return result


def _alarms(
    traces: Sequence[Trace], risk_model: CalibratedRisk, threshold: float, notice: int
) -> RiskQuality:
    missed = peaks_before_failure(traces, risk_model.horizon)[:, notice - 1] < threshold
    safe = (
        labelled(t, risk_model.horizon, risk_model.length) for t in traces if not t.failed.any()
    )
    false_alarms = np.array([risks.max() >= threshold for risks, _ in safe], bool)
    # Copies of one episode are one episode.
    varied = any(not np.array_equal(trace.scores, traces[0].scores) for trace in traces)

    def rate(flags: Array) -> tuple[float | None, Interval | None]:
        count, hits = len(flags), int(flags.sum())
        return hits / count if count else None, rate_interval(
            hits, count
        ) if count and varied else None

    result: RiskQuality = {"threshold": threshold, "failing_episodes": len(missed)}
    result["missed"], result["missed_interval"] = rate(missed)
    result["false_alarms"], result["false_alarms_interval"] = rate(false_alarms)
    return result
