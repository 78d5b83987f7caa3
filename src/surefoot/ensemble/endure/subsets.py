"""Candidate subsets of a run's checkpoints: finding them, and validating them on a budget."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np

from surefoot.core.arrays import Array, PerMember
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import SurefootError
from surefoot.core.protocols import Policy
from surefoot.core.records import Origin, take
from surefoot.envs.rollouts import draw_starts, rollout
from surefoot.envs.simulator import Simulator
from surefoot.runs.run import Run

Subset = tuple[int, ...]
# A short episode tells little, so a small budget tries fewer candidates, down to a few.
_TELLING, _SHORTEST, _FEW = 50, 10, 8


def random_subsets(
    usable: Sequence[int], size: int, count: int, rng: np.random.Generator
) -> list[Subset]:
    """Up to `count` different subsets, each as likely as any other."""
    if math.comb(len(usable), size) <= 2 * count:
        every = list(combinations(usable, size))
        return [every[index] for index in rng.permutation(len(every))[:count]]
    drawn: dict[Subset, None] = {}
    while len(drawn) < count:
        drawn[tuple(sorted(rng.choice(usable, size, replace=False).tolist()))] = None
    return list(drawn)


def by_logged_return(run: Run, usable: Sequence[int]) -> list[int]:
    """Checkpoints by the reward per episode of their windows, highest first, then newest."""
    openings = Origin.OWN, Origin.CHOSEN
    rewards, episodes = run.window_sums(lambda rows: (rows.reward, np.isin(rows.origin, openings)))
    returns = (rewards / np.maximum(episodes, 1)).tolist()
    return sorted(usable, key=lambda index: (returns[index], index), reverse=True)


def checked_subsets(answer: Any, usable: Sequence[int], count: int) -> list[Subset]:
    """The first `count` subsets that a user's selection gave, without repeats."""
    subsets: dict[Subset, None] = {}
    for subset in islice(answer, count) if isinstance(answer, Iterable) else [answer]:
        members = list(subset) if isinstance(subset, Iterable) else []
        if not members or not all(np.ndim(m) == 0 and m in usable for m in members):
            raise SurefootError(
                f"The selection gave the subset {subset!r}. It must return a list of subsets, each "
                "a list of indices from the checkpoints that it was offered, such as [[0, 2]]."
            )
        subsets[tuple(sorted({int(member) for member in members}))] = None
    if not subsets:
        raise SurefootError("The selection gave no subset. Return at least one, such as [[0, 2]].")
    return list(subsets)


class Validation(NamedTuple):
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
    allowed: PerMember,
    settings: EnsembleSettings,
    budget: float,
    rng: np.random.Generator,
    keep: int = 1,
) -> Validation:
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
        batch = take(starts, np.tile(shared, len(alive))).cut_at(cut)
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
    return Validation(order, totals / episodes, episodes, spent, min(cuts, default=None))
