"""Candidate subsets of a run's checkpoints, best first, found without an environment step."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations, islice
from typing import Any

import numpy as np

from surefoot.core.errors import SurefootError
from surefoot.core.records import Origin
from surefoot.ensemble.diversity import windows
from surefoot.runs.run import Run

Subset = tuple[int, ...]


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
    edges = windows(run)[:, 1]
    rewards, episodes = np.zeros((2, len(edges) + 1))
    first = 0
    for piece in run.pieces():
        owner = np.searchsorted(edges, np.arange(first, first := first + len(piece.obs)), "right")
        np.add.at(rewards, owner, piece.reward)
        np.add.at(episodes, owner, np.isin(piece.origin, (Origin.OWN, Origin.CHOSEN)))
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
