"""On-policy state diversity (ENDURE, Eqs. 1 to 3), and the ranking of subsets by it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.runs.run import Run, RunLike

MOST_STATES = 5000  # the paper's T
_MOST_WORK = 25_000_000  # additions for an exact ranking: 6 million subsets of four
_BEAM = 2000


class Ranking(NamedTuple):
    """The most diverse subsets, best first."""

    subsets: Array  # (count, size), each row ascending
    scored: int  # how many subsets were compared
    exact: bool  # all of them were


def state_statistics(run: Run) -> tuple[Array, Array]:
    """Eq. 1: mean and deviation of states spread evenly over each window; NaN for an empty one."""
    bounds = run.windows
    counts = np.minimum(bounds[:, 1] - bounds[:, 0], MOST_STATES)
    mean, spread = np.full((2, len(bounds), run.manifest.spaces.obs_size), np.nan)
    pieces, obs, end = run.pieces(), np.empty(0), 0
    for index in np.flatnonzero(counts):
        (first, last), count = bounds[index], counts[index]
        wanted, found = first + np.arange(count) * (last - first) // count, []
        while len(wanted):  # windows are in order, so the log is read once
            if wanted[0] >= end:
                obs = next(pieces).obs
                end += len(obs)
            found.append(obs[wanted[wanted < end] - (end - len(obs))])
            wanted = wanted[wanted >= end]
        states = np.concatenate(found, dtype=np.float64)
        mean[index], spread[index] = states.mean(0), states.std(0)
    return mean, spread


def pair_diversity(mean: Array, spread: Array) -> Array:
    """Eq. 2, for every pair of rows of (N, d)."""
    both = np.hstack([mean, spread])
    squares = np.array([np.square(both - row).sum(1) for row in both])
    return squares.reshape(len(both), len(both)) / mean.shape[1]


def diversity_matrix(run: RunLike) -> Array:
    """(N, N): Eq. 2 between a run's checkpoints. It is NaN for one that owns no logged state."""
    return pair_diversity(*state_statistics(run if isinstance(run, Run) else Run(run)))


def subset_diversity(pairs: Array, subset: Sequence[int]) -> float:
    """Eq. 3: the mean over a subset's pairs. One member has none."""
    size = len(subset)
    return float(pairs[np.ix_(subset, subset)].sum()) / max(size * (size - 1), 1)


def rank_subsets(pairs: Array, size: int, count: int) -> Ranking:
    """The `count` subsets that are highest by Eq. 3; by beam search where there are too many."""
    if size * math.comb(len(pairs) + 1, size) > _MOST_WORK:
        return beam_search(pairs, size, count)
    # A subset grows by a member above all its own. Subsets are kept in the order of their highest
    # member, so those that a newcomer can join are always the first so many.
    slack = len(pairs) - size
    subsets, totals = np.arange(slack + 1, dtype=np.int16)[:, None], np.zeros(slack + 1)
    for held in range(1, size):
        grown, sums = [], []
        for newcomer in range(held, held + slack + 1):
            below = subsets[: math.comb(newcomer, held)]
            grown.append(np.column_stack([below, np.full(len(below), newcomer, np.int16)]))
            sums.append(totals[: len(below)] + pairs[newcomer][below].sum(1))
        subsets, totals = np.concatenate(grown), np.concatenate(sums)
    return Ranking(subsets[_highest(totals, count)], len(totals), True)


def beam_search(pairs: Array, size: int, count: int) -> Ranking:
    """Grow subsets one member at a time, and keep the most diverse of each size."""
    members = len(pairs)
    width = max(count, min(_BEAM, _MOST_WORK // (members * size)))
    subsets, totals, gains = np.arange(members)[:, None], np.zeros(members), pairs
    # The sum of its members' random tags identifies a subset, in whatever order it grew.
    tags = signatures = stream(0, "tags").integers(2**64, size=members, dtype=np.uint64)
    scored = members
    for held in range(1, size):
        sums = totals[:, None] + gains
        np.put_along_axis(sums, subsets, -np.inf, axis=1)
        scored = len(subsets) * (members - held)
        # A subset is reached once from each of its parts, so more are taken than are kept.
        best = _highest(sums.ravel(), min(width * min(held + 1, 8), scored))
        parent, newcomer = np.divmod(best, members)
        firsts = np.unique(signatures[parent] + tags[newcomer], return_index=True)[1]
        kept = np.sort(firsts)[:width]
        parent, newcomer = parent[kept], newcomer[kept]
        subsets, totals = np.column_stack([subsets[parent], newcomer]), sums[parent, newcomer]
        gains, signatures = gains[parent] + pairs[newcomer], signatures[parent] + tags[newcomer]
    return Ranking(np.sort(subsets[:count]), scored, False)


def _highest(values: Array, count: int) -> Array:
    """The positions of the highest values, in order. Ties go to the first."""
    count = min(count, len(values))
    high = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return high[np.argsort(-values[high], kind="stable")[:count]]
