"""Rescuing a run that ends on a policy that falls, where an earlier checkpoint is sound.

A fall may come late in an episode, so these episodes are few and long. They can tell a policy
that usually fails from one that seldom does, and nothing finer.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.networks import Actor
from surefoot.core.records import Starts, join, own_starts, starts_at, take
from surefoot.core.settings import StartSettings
from surefoot.ensemble.diversity import windows
from surefoot.ensemble.labels import risk_labels
from surefoot.ensemble.voting import single
from surefoot.envs.simulator import Simulator
from surefoot.evaluation.race import NO_RACE, judge
from surefoot.evaluation.rollouts import Episodes, rollout
from surefoot.runs.run import Run

_EPISODES = 5  # that the budget must hold: two for each side, and one for a false start
_MOST_TRIALS = 8  # episodes of the last checkpoint
_DOOMED_STEPS = 100  # a state so near a logged failure makes no fair start
_RECENT_ROWS = 5000
_KEPT_SHARE = 0.8  # of the return: a robot that only stands never falls


def rescue(
    run: Run,
    actors: Mapping[int, Actor],
    simulator: Simulator,
    budget: int,
    rng: np.random.Generator,
) -> tuple[int, dict[str, Any]]:
    """The checkpoint that should act, and the race that showed it."""
    last, (failure_rates, rewards) = max(actors), _by_window(run)
    horizon = min(simulator.record.episode_cap, budget // _EPISODES)
    # Training tried the last policies under pushes and exploration, for free.
    if not horizon or not failure_rates[max(last - 1, 0) : last + 1].any():
        return last, NO_RACE | {"episodes": 0}
    starts = _starts(run, simulator, horizon, rng)
    result = NO_RACE | {"horizon": horizon, "wide": bool(starts.chosen.any()), "episodes": 0}

    def play(index: int, most_steps: int, count: int, most_failures: int) -> list[Episodes]:
        played: list[Episodes] = []
        while len(played) < count and result["steps"] + horizon <= most_steps:
            start = take(starts, [len(played)])
            played.append(rollout(simulator, single(actors[index], index), start))
            result["steps"] += int(played[-1].lengths[0])
            result["episodes"] += 1
            if join(played).failed.sum() > most_failures:
                break
        return played

    holder = join(play(last, budget * 2 // _EPISODES, _MOST_TRIALS, 2))
    fell, count = int(holder.failed.sum()), len(holder.failed)
    able = [index for index in actors if index < last and _keeps(rewards[index], rewards[last])]
    # One fall is no evidence. A challenger must avoid two, and half of them all.
    allowed = min(fell - 2, fell // 2)
    for index in sorted(able, key=lambda index: (failure_rates[index], -index)) * (allowed >= 0):
        if len(played := play(index, budget, count, allowed)) == count:
            challenger = join(played)
            result |= judge(challenger, holder)
            kept = _keeps(challenger.returns.mean(), holder.returns.mean())
            if kept and challenger.failed.sum() <= allowed:
                return index, result | {"verdict": "better"}
    return last, result | {"verdict": "undecided"}


def _keeps(value: float, reference: float) -> bool:
    return bool(value >= reference - (1 - _KEPT_SHARE) * abs(reference))


def _by_window(run: Run) -> Array:
    """Failures and reward for each step of each checkpoint's window."""
    edges = windows(run)[:, 1]
    totals, first = np.zeros((3, len(edges) + 1)), 0
    for piece in run.pieces():
        owner = np.searchsorted(edges, np.arange(first, first := first + len(piece.obs)), "right")
        for total, column in zip(totals, (piece.failed, piece.reward, 1), strict=True):
            np.add.at(total, owner, column)
    return totals[:2] / np.maximum(totals[2], 1)


def _starts(run: Run, simulator: Simulator, horizon: int, rng: np.random.Generator) -> Starts:
    """Own resets and, where there are velocities, pushed states of late training in turn."""
    log, space = run.log(max(run.rows - _RECENT_ROWS, 0)), simulator.state_space
    starts = own_starts(_MOST_TRIALS, 0, rng)
    fair = log.state[~risk_labels(log, _DOOMED_STEPS)[0]]
    if space and space.velocities and fair.size:
        states = space.pushed(rng.choice(fair, _MOST_TRIALS), fair, StartSettings.push_size, rng)
        chosen = (np.arange(_MOST_TRIALS) % 2 == 1) & space.allows(states)
        starts = starts_at(states, rng)._replace(chosen=chosen)
    return starts._replace(cut=np.full_like(starts.cut, horizon))
