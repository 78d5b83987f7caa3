"""Statistics over seeds, against SciPy and worked examples."""

import math

import numpy as np
import pytest
import scipy.stats

from surefoot.core import statistics
from surefoot.experiments.planning import half_gain_level
from surefoot.experiments.summary import Sample, noise_rows, summarise
from surefoot.experiments.tables import tables
from surefoot.experiments.trials import MeasureSettings


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 10, 25])
def test_statistics_match_scipy(count):
    rng = np.random.default_rng(count)
    first, second = rng.integers(6, size=count) * 1.0, rng.integers(6, size=count + 2) * 1.0
    assert statistics.interquartile_mean(first) == pytest.approx(scipy.stats.trim_mean(first, 0.25))
    wins = scipy.stats.mannwhitneyu(first, second, method="asymptotic").statistic
    assert statistics.improvement(first, second) == pytest.approx(wins / count / (count + 2))


def test_bootstrap_interval_matches_scipy():
    values = np.random.default_rng(0).normal(size=30)
    theirs = scipy.stats.bootstrap(
        (values,), lambda x, axis: scipy.stats.trim_mean(x, 0.25, axis), method="percentile", rng=1
    )
    _, *ours = statistics.bootstrap(statistics.interquartile_mean, values)
    assert ours == pytest.approx(list(theirs.confidence_interval), abs=0.03)


def test_the_default_five_seeds_need_their_whole_range():
    """Even that misses the centre of a symmetric distribution in 2 of 2⁵ samples."""
    assert statistics.bootstrap(statistics.interquartile_mean, [1, 2, 3, 4, 9]) == (3, 1, 9)


def test_rank_correlation_matches_scipy():
    first, second = [1, 5, 2, 2, 9], [3, 4, 1, 8, 8]
    theirs = scipy.stats.spearmanr(first, second).statistic
    assert statistics.rank_correlation(first, second) == pytest.approx(theirs)
    assert statistics.rank_correlation(first, [1] * 5) is None


def sample(method, arrivals, failed=0, first_seed=0):
    outcomes = {
        seed: {"return": 10.0 * seed, "solved": steps is not None, "steps_to_threshold": steps}
        for seed, steps in enumerate(arrivals, first_seed)
    }
    measure = MeasureSettings(threshold=1, steps_to_threshold=True)
    return Sample("Env", method, measure, len(arrivals) + failed, outcomes, failed)


def test_seeds_that_never_arrive_or_fail_still_count():
    row = summarise(sample("a", [100, 200, 900, None], failed=1), None, None)
    assert (row["steps_to_threshold"], row["reached"]) == (900, 3)
    assert row["steps_to_threshold_high"] == math.inf
    rare = summarise(sample("a", [100, None, None]), None, None)
    *_, timing = tables({"summary": [row, rare], "noise": []})
    assert timing["rows"] == [
        ["a", "3/5", "900 (100 to never)"],
        ["a", "1/3", "never (100 to never)"],
    ]


def test_differences_pair_equal_seeds():
    row = summarise(sample("new", [50] * 4, first_seed=2), sample("old", [200] * 4), None)
    assert (row["difference"], row["sooner"]) == (0, 4)
    assert row["improvement"] == 14 / 16


def test_noise_loss_is_the_area_between_the_curve_and_its_start():
    def noisy(name, returns):
        outcome = {"noise": {"l2": {"x": [0, 1, 2], "y": returns}}}
        return Sample("Env", name, MeasureSettings(), 1, {0: outcome}, 0)

    (row,) = noise_rows(noisy("new", [100, 100, 80]), noisy("old", [100, 80, 60]))
    assert (row["loss"], row["loss_ratio"]) == (5, 0.25)


def test_top_noise_level_is_where_half_the_gain_is_lost():
    assert half_gain_level([0, 1, 2, 4], [100, 90, 70, 30], random=20) == 2.5
    assert half_gain_level([0, 1, 2], [100, 99, 98], random=20) == 2
