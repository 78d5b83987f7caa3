"""Testing the stated probability of failure on fresh test episodes."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.errors import SurefootError, explaining_memory
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.results import Alarms, Interval, RiskQuality
from surefoot.core.settings import AlarmSettings, QualitySettings
from surefoot.core.state_space import StateSpace
from surefoot.core.statistics import quality, rate_interval
from surefoot.ensemble.build import perturb_as_trained
from surefoot.ensemble.voting import VoteFunction
from surefoot.envs.identity.reopening import reopen_simulator
from surefoot.envs.physics import Parameters
from surefoot.envs.rollouts import draw_starts
from surefoot.envs.task import EnvLike, Task
from surefoot.evaluation.filing import count_test_steps
from surefoot.policies.policy import load
from surefoot.runs.run import Run, RunLike
from surefoot.safety.calibration import (
    Trace,
    labelled,
    peaks_before_failure,
    trace_episodes,
)
from surefoot.safety.guardrails import check_notice

_MOST_STEPS = 50_000_000
_FEWEST_WHOLE = 20
_THRESHOLD, _NOTICE = 0.3, 3


@explaining_memory()
def risk_quality(
    run: RunLike,
    *,
    episodes: int | None = None,
    whole_episodes: int | None = None,
    seed: int | None = None,
    threshold: float | None = None,
    miss_rate: float | None = None,
    notice: int | None = None,
    compiled: bool | None = None,
    env: EnvLike | None = None,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    parameters: Parameters | Sequence[str] | str | None = None,
    vote: VoteFunction | str | None = None,
) -> RiskQuality:
    """Test the stated risk on fresh episodes: as a probability, and as an alarm.

    They run under any perturbations of training, as those of calibration did.

    Random decisions are scored, as many as there are short episodes. Those start wide where
    calibration's did. The result holds `auroc`, `calibration_error`, `brier`, `base_brier`,
    `failures`, `episodes` and `reliability`. With `miss_rate` it adds the `threshold`, the share
    of failing episodes that it `missed`, and `false_alarms`: the share of the other episodes in
    which it escalated.

    `whole_episodes` holds those three for episodes that run to their end, so that slow drifts
    count. Its false alarms are those of episodes from the environment's own resets.

    Args:
        run: The run's folder. The steps are entered in its ledger, apart from the budget.
        episodes: How many short ones, by default 2,000.
        whole_episodes: How many from the environment's own resets, and again from wide starts.
            By default they take as many steps as the short ones may, but are at least 20.
        seed: Decides the starts and the decisions.
        threshold: The risk that counts as an alarm in whole episodes. By default 0.3.
        miss_rate: As for `load`. It decides the threshold.
        notice: How many steps ahead an alarm must come. By default 3, or 1 with `miss_rate`.
        compiled: False keeps a JAX environment from standing in for the environment.
        env: The environment, needed when the run did not come from a registered id.
        failure: The failure rule, needed when the run's was a function.
        state_space: The state space, for wide starts in a simulator of your own.
        parameters: What `physics` scales, where the run trained under it.
        vote: Your own vote, where the ensemble was built with one.
    """
    counts = {"episodes": episodes, "whole_episodes": whole_episodes}
    asked = parse(QualitySettings, counts | {"seed": seed, "compiled": compiled})
    ahead, promised = parse(AlarmSettings, {"notice": notice}).notice, miss_rate is not None
    stored = Run(run)
    policy = load(
        run, threshold=threshold, miss_rate=miss_rate, notice=ahead if promised else 1, vote=vote
    )
    if (risk_model := policy.guard) is None:
        raise SurefootError(f"{stored.path} states no risk. {policy.no_risk_reason}")
    horizon, length, cap = risk_model.horizon, risk_model.length, stored.manifest.task.episode_cap
    if notice is None and not promised:
        ahead = min(_NOTICE, horizon)
    check_notice(ahead, risk_model)
    kinds = (False, True) if risk_model.wide else (False,)
    whole = _whole_count(asked, length, cap * len(kinds))
    rng, task = (
        stream(asked.seed, "risk quality"),
        Task(env, failure, state_space, None, parameters),
    )
    with closing(reopen_simulator(stored.manifest, task, asked.compiled)) as simulator:
        perturb_as_trained(simulator, stored)
        visited = stored.visited_states(simulator.state_space, asked.seed)

        def traced(count: int, wide: bool, cut: int) -> list[Trace]:
            starts = draw_starts(simulator, count, rng, wide, visited).cut_at(cut)
            return trace_episodes(simulator, policy.ensemble, risk_model, starts) if count else []

        short = traced(asked.episodes, risk_model.wide, length)
        judged = (labelled(trace, horizon, length) for trace in short)
        risk, fails = map(np.concatenate, zip(*judged, strict=True))
        # One decision from each episode would favour those that a failure cut short.
        scored = rng.choice(len(risk), len(short), replace=False)
        long = [trace for wide in kinds for trace in traced(whole, wide, cap)]
    result = quality(risk[scored], fails[scored])
    result |= {"horizon": horizon, "steps": sum(len(trace.failed) for trace in short + long)}
    alarm = _THRESHOLD if policy.threshold is None else policy.threshold
    if promised:
        result["miss_rate"] = miss_rate
        result = {**result, **_alarms(short, short, horizon, length, alarm, ahead)}
    if long:
        result["whole_episodes"] = _alarms(long, long[:whole], horizon, cap, alarm, ahead)
    count_test_steps(stored, simulator, result["steps"], len(short + long))
    return result


def _whole_count(asked: QualitySettings, short_steps: int, whole_steps: int) -> int:
    """How many whole episodes to run from each kind of start, given the steps of one of each."""
    steps, count = asked.episodes * short_steps, asked.whole_episodes
    room = (_MOST_STEPS - steps) // whole_steps
    if count is None:
        count = min(max(steps // whole_steps, _FEWEST_WHOLE), asked.episodes, room)
    if not 0 <= count <= room:
        raise SurefootError(
            f"One call takes at most {_MOST_STEPS:,} steps. Ask for fewer episodes."
        )
    return count


def _alarms(
    traces: Sequence[Trace],
    usual: Sequence[Trace],
    horizon: int,
    length: int,
    threshold: float,
    notice: int,
) -> Alarms:
    """The misses among `traces`, and the false alarms among those of them that are `usual`."""
    missed = peaks_before_failure(traces, horizon)[:, notice - 1] < threshold
    safe = (labelled(trace, horizon, length) for trace in usual if not trace.failed.any())
    false_alarms = np.array([risks.max() >= threshold for risks, _ in safe], bool)
    result: Alarms = {"threshold": threshold, "notice": notice}
    result["failing_episodes"], result["safe_episodes"] = len(missed), len(false_alarms)
    result["missed"], result["missed_interval"] = _rate(missed, traces)
    result["false_alarms"], result["false_alarms_interval"] = _rate(false_alarms, usual)
    return result


def _rate(flags: Array, traces: Sequence[Trace]) -> tuple[float | None, Interval | None]:
    if not (count := len(flags)):
        return None, None
    # Copies of one episode are one episode.
    varied = any(not np.array_equal(trace.scores, traces[0].scores) for trace in traces)
    return float(flags.mean()), rate_interval(int(flags.sum()), count) if varied else None
