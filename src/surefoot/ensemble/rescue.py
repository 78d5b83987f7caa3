"""Rescuing a run that ends on a policy that falls, where an earlier checkpoint is sound.

A fall may come late in an episode, so these episodes are few and long. They can tell a policy
that usually fails from one that seldom does, and nothing finer.
"""

from collections.abc import Mapping

import numpy as np

from surefoot.core.networks import Actor
from surefoot.core.records import Episodes, Starts, join, own_starts, starts_at, take
from surefoot.core.results import Race, Verdict
from surefoot.data.episodes import risk_labels
from surefoot.ensemble.race import NO_RACE, judge
from surefoot.ensemble.voting import single
from surefoot.envs.rollouts import rollout
from surefoot.envs.simulator import Simulator
from surefoot.runs.run import Run

_EPISODES = 5  # that the budget must hold: two for each side, and one for a false start
_MOST_EPISODES = 8  # episodes of the last checkpoint
_DOOMED_STEPS = 100  # a state so near a logged failure makes no fair start
_RECENT_ROWS = 5000
_KEPT_SHARE = 0.8  # of the return: a robot that only stands never falls


def rescue(
    run: Run,
    actors: Mapping[int, Actor],
    simulator: Simulator,
    budget: int,
    rng: np.random.Generator,
) -> tuple[int, Race, int]:
    """The checkpoint that should act, the race that showed it, and its number of episodes."""
    last, sums = max(actors), run.window_sums(lambda rows: (rows.failed, rows.reward))
    failure_rates, rewards = sums[:, :-1] / np.maximum(np.diff(run.windows).T, 1)
    horizon = min(simulator.record.episode_cap, budget // _EPISODES)
    # Training tried the last policies under pushes and exploration, for free.
    if not horizon or not failure_rates[max(last - 1, 0) : last + 1].any():
        return last, NO_RACE, 0
    starts = _starts(run, simulator, horizon, rng)
    result, lengths = NO_RACE, list[int]()

    def run_episodes(index: int, most_steps: int, count: int, most_failures: int) -> list[Episodes]:
        played: list[Episodes] = []
        while len(played) < count and sum(lengths) + horizon <= most_steps:
            start = take(starts, [len(played)])
            played.append(rollout(simulator, single(actors[index], index), start))
            lengths.append(int(played[-1].lengths[0]))
            if join(played).failed.sum() > most_failures:
                break
        return played

    def outcome(index: int, verdict: Verdict) -> tuple[int, Race, int]:
        race = result | {"horizon": horizon, "wide": bool(starts.chosen.any())}
        return index, race | {"steps": sum(lengths), "verdict": verdict}, len(lengths)

    holder = join(run_episodes(last, budget * 2 // _EPISODES, _MOST_EPISODES, 2))
    fell, count = int(holder.failed.sum()), len(holder.failed)
    able = [index for index in actors if index < last and _keeps(rewards[index], rewards[last])]
    # One fall is no evidence. A challenger must avoid two, and half of them all.
    allowed = min(fell - 2, fell // 2)
    for index in sorted(able, key=lambda index: (failure_rates[index], -index)) * (allowed >= 0):
        if len(played := run_episodes(index, budget, count, allowed)) == count:
            challenger = join(played)
            result = judge(challenger, holder)
            kept = _keeps(challenger.returns.mean(), holder.returns.mean())
            if kept and challenger.failed.sum() <= allowed:
                return outcome(index, "better")
    return outcome(last, "undecided")


def _keeps(value: float, reference: float) -> bool:
    return bool(value >= reference - (1 - _KEPT_SHARE) * abs(reference))


def _starts(run: Run, simulator: Simulator, horizon: int, rng: np.random.Generator) -> Starts:
    """Own resets and, where there are velocities, pushed states of late training in turn."""
    log, space = run.log(max(run.rows - _RECENT_ROWS, 0)), simulator.state_space
    starts = own_starts(_MOST_EPISODES, 0, rng)
    fair = log.state[~risk_labels(log, _DOOMED_STEPS)[0]]
    trained = run.trained_with
    if space and space.velocities and fair.size and trained.push_rate:
        states = space.pushed(rng.choice(fair, _MOST_EPISODES), fair, trained.push_size, rng)
        chosen = (np.arange(_MOST_EPISODES) % 2 == 1) & space.allows(states)
        starts = starts_at(states, rng)._replace(chosen=chosen)
    return starts.cut_at(horizon)
