"""Trying candidate subsets in the environment: in one batch, from shared starts, on a budget."""

from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.protocols import Policy
from surefoot.core.records import take
from surefoot.envs.simulator import Simulator
from surefoot.evaluation.rollouts import draw_starts, rollout

# A short episode tells little, so a small budget tries fewer candidates, down to a few.
_TELLING, _SHORTEST, _FEW = 50, 10, 8


class Trial(NamedTuple):
    """How the first so many candidates did."""

    order: Array  # candidates, best first
    returns: Array  # each one's mean return
    episodes: Array
    steps: int
    cut: int | None  # the fewest steps at which the budget stopped an episode, if it stopped any


def affordable(count: int, budget: float, cap: int, settings: EnsembleSettings) -> int:
    """How many of `count` candidates a budget can try. It takes two to make a choice."""
    steps = budget / settings.validation_episodes
    tried = int(min(count, max(steps / min(_TELLING, cap), min(steps / _SHORTEST, _FEW))))
    return tried if tried > 1 or settings.exhaustive else 0


def validate(
    simulator: Simulator,
    policy: Policy,
    allowed: Array,
    settings: EnsembleSettings,
    budget: float,
    rng: np.random.Generator,
    keep: int = 1,
) -> Trial:
    """Rank the columns of `allowed`, (members, candidates), by return.

    Unless the settings are exhaustive, this is successive halving (Karnin, Koren and Somekh,
    2013): after each episode the worse half is dropped, down to `keep`. Ties go to the first.
    """
    count, wanted = allowed.shape[1], settings.validation_episodes
    starts = draw_starts(simulator, wanted, rng, wide=False)
    rounds = np.arange(wanted).reshape((1, -1) if settings.exhaustive else (-1, 1))
    totals, episodes = np.zeros(count), np.zeros(count, int)
    alive, spent, cuts, cap = np.arange(count), 0, [], simulator.record.episode_cap
    for done, shared in enumerate(rounds):
        # Steps that short episodes leave over pass to later rounds, whose episodes grow longer.
        share = (budget - spent) / (len(rounds) - done)
        cut = int(min(cap, share / (len(alive) * len(shared))))
        batch = take(starts, np.tile(shared, len(alive)))
        batch.cut[:] = cut
        result = rollout(simulator, policy, batch, allowed=allowed[:, alive.repeat(len(shared))])
        totals[alive] += result.returns.reshape(len(alive), -1).sum(1)
        episodes[alive] += len(shared)
        spent += int(result.lengths.sum())
        if result.lengths.max() == cut < cap:
            cuts.append(cut)
        order = np.lexsort((-totals, -episodes))
        alive = order[: max(keep, (len(alive) + 1) // 2)]
        if len(alive) <= keep:
            break
    return Trial(order, totals / episodes, episodes, spent, min(cuts, default=None))
