"""Short episodes of one policy, in which each decision is scored and then proved right or wrong."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.protocols import Policy
from surefoot.core.records import Choice, Starts
from surefoot.envs.simulator import Outcome, Simulator
from surefoot.evaluation.rollouts import rollout

LONGEST_NOTICE = 100
_MOST_FAILURES = 10_000

Score = Callable[[Array, Array], Array]
"""`(obs, actions) -> scores`, higher where failure is nearer."""


class Trace(NamedTuple):
    """One episode, step by step."""

    scores: Array
    failed: Array
    terminated: bool


def trace_episodes(
    simulator: Simulator, policy: Policy, score: Score, starts: Starts, length: int
) -> list[Trace]:
    """Run an episode of at most `length` steps from each start."""
    steps = []

    def watch(episodes: Array, obs: Array, choice: Choice, outcome: Outcome) -> None:
        steps.append((episodes, score(obs, choice.action), outcome.failed, outcome.terminated))

    starts = starts._replace(cut=np.full_like(starts.cut, length))
    lengths = rollout(simulator, policy, starts, watch=watch).lengths
    episodes, *columns = map(np.concatenate, zip(*steps, strict=True))
    order, ends = np.argsort(episodes, kind="stable"), np.cumsum(lengths)[:-1]
    each = zip(*(np.split(column[order], ends) for column in columns), strict=True)
    return [Trace(scores, failed, bool(terminated[-1])) for scores, failed, terminated in each]


def labelled(trace: Trace, horizon: int, length: int) -> tuple[Array, Array]:
    """The scores of the decisions that can be judged, and whether each failed within `horizon`.

    Decisions less than `horizon` before the cut are left out even where they failed: keeping
    those alone would overstate the risk. The first decision always counts.
    """
    steps = len(trace.failed)
    cut = length if trace.terminated else steps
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


def one_decision_each(
    judged: Sequence[tuple[Array, Array]], rng: np.random.Generator
) -> tuple[Array, Array]:
    """One random decision from each `labelled` episode, which makes them independent."""
    picks = rng.integers([len(fails) for _, fails in judged])
    scores, fails = zip(
        *((s[i], f[i]) for (s, f), i in zip(judged, picks, strict=True)), strict=True
    )
    return np.array(scores), np.array(fails)
