"""Eqs. 1 to 3 and the ranking, against brute force and SciPy."""

import math
from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from written_runs import constant, rows, write_run

from surefoot.ensemble import diversity
from surefoot.ensemble.diversity import beam_search, diversity_matrix, rank_subsets
from surefoot.ensemble.endure.subsets import random_subsets
from surefoot.runs import writer


def distances(count):
    return squareform(pdist(np.random.default_rng(count).normal(size=(count, 3)), "sqeuclidean"))


def brute_force(pairs, size):
    def total(subset):
        return sum(pairs[i, j] for i, j in combinations(subset, 2))

    return sorted(combinations(range(len(pairs)), size), key=total, reverse=True)


def test_each_checkpoint_is_summarised_by_its_own_window(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 1000)  # windows straddle the log's files
    obs = np.random.default_rng(0).normal(size=(200, 4)).cumsum(0).astype(np.float32)
    run = write_run(tmp_path, rows(obs), {30: constant(0), 100: constant(1), 170: constant(0)})
    parts = obs[:30], obs[30:100], obs[100:170]
    stats = [np.append(part.mean(0), part.std(0)) for part in parts]
    expected = squareform(pdist(stats, "sqeuclidean")) / 4
    np.testing.assert_allclose(diversity_matrix(run.path), expected, rtol=1e-4)


def test_a_long_window_is_sampled_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(diversity, "MOST_STATES", 10)
    run = write_run(tmp_path, rows(np.arange(100)[:, None] * np.ones(4)), {100: constant(0)})
    assert diversity.state_statistics(run)[0][0, 0] == np.mean(range(0, 100, 10))


def test_a_subsets_diversity_is_the_mean_over_its_pairs():
    pairs = distances(5)
    expected = (pairs[0, 2] + pairs[0, 4] + pairs[2, 4]) / 3
    assert diversity.subset_diversity(pairs, (0, 2, 4)) == pytest.approx(expected)


@pytest.mark.parametrize(("count", "size"), [(20, 4), (9, 2), (9, 7), (4, 4), (3, 1)])
def test_ranking_agrees_with_brute_force(count, size):
    ranking = rank_subsets(distances(count), size, 50)
    assert list(map(tuple, ranking.subsets)) == brute_force(distances(count), size)[:50]
    assert (ranking.scored, ranking.exact) == (math.comb(count, size), True)


def test_a_hundred_checkpoints_are_ranked_exactly_and_the_beam_agrees():
    exact, beam = rank_subsets(distances(100), 4, 50), beam_search(distances(100), 4, 50)
    assert exact.scored == math.comb(100, 4)
    np.testing.assert_array_equal(beam.subsets[:10], exact.subsets[:10])


def test_past_the_limit_the_search_gives_distinct_subsets():
    ranking = rank_subsets(distances(200), 12, 50)
    assert not ranking.exact
    assert len({frozenset(row) for row in ranking.subsets if len(set(row)) == 12}) == 50


@pytest.mark.parametrize(("usable", "expected"), [([1, 3, 4, 7], 4), (list(range(30)), 20)])
def test_random_subsets_differ_and_stop_at_all_there_are(usable, expected):
    subsets = random_subsets(usable, 3, 20, np.random.default_rng(0))
    assert len(set(subsets)) == len(subsets) == expected
    assert set(subsets) <= set(combinations(usable, 3))
