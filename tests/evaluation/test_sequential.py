import math

import numpy as np
import pytest
from scipy import stats

from surefoot.core.records import Episodes
from surefoot.core.sequential import SequentialTest
from surefoot.core.statistics import compare_failures


def episodes(failed, returns=None):
    count = len(failed)
    returns = np.zeros(count) if returns is None else np.asarray(returns, float)
    return Episodes(returns, np.ones(count, int), np.asarray(failed, bool), np.arange(count) + 1.0)


@pytest.mark.parametrize("limit", [0.1, 0.01, 0.001])
def test_a_policy_that_never_fails_passes_almost_as_soon_as_any_test_could(limit):
    test = SequentialTest(limit, None, 0)
    assert 1 <= test.fewest / (math.log(0.05) / math.log(1 - limit)) < 1.07
    before, after = (test.judge(episodes([0] * n)) for n in (test.fewest - 1, test.fewest))
    assert (before["verdict"], before["needed"]) == ("undecided", 1)
    assert after["verdict"] == "passed"
    assert after["failure_bounds"][1] <= limit < before["failure_bounds"][1]


@pytest.mark.parametrize("alpha", [0.05, 0.01])
def test_a_policy_just_over_the_limit_passes_almost_as_often_as_alpha_and_no_more(alpha):
    test, rng = SequentialTest(0.02, None, 0, alpha), np.random.default_rng(0)
    # With k failures, a pass takes so many episodes. The test is asked after every one.
    boundary = [k + test.judge(episodes([1] * k))["needed"] for k in range(40)]
    failing_at = rng.geometric(0.0201, (100_000, 40)).cumsum(axis=1)
    assert 0.85 * alpha < (failing_at > boundary).any(axis=1).mean() <= alpha


def test_a_policy_just_under_the_limit_is_seldom_failed_and_a_bad_one_soon():
    test = SequentialTest(0.05, None, 0)
    failed = np.random.default_rng(0).random((40, 800)) < 0.049
    looks = [[test.judge(episodes(row[:n]))["verdict"] for n in (10, 100, 800)] for row in failed]
    assert sum("failed" in verdicts for verdicts in looks) <= 2
    assert test.judge(episodes([1, 0, 1, 1]))["verdict"] == "failed"


def test_rare_falls_do_not_fool_the_test_of_the_return_as_they_do_students():
    rng, ours, students = np.random.default_rng(0), [], []
    test = SequentialTest(None, 2901, floor=0)
    for _ in range(300):
        returns = np.where(rng.random(200) < 1 / 30, 0, 3000) + rng.uniform(0, 1, 200)
        looks = (test.judge(episodes(np.zeros(n), returns[:n])) for n in (20, 95, 200))
        ours.append(any(look["verdict"] == "passed" for look in looks))
        students.append(stats.ttest_1samp(returns[:20], 2901, alternative="greater").pvalue < 0.05)
    assert np.mean(students) > 0.4
    assert 0.01 < np.mean(ours) <= 0.06


@pytest.mark.parametrize(("least", "verdict"), [(-150, "passed"), (-50, "failed")])
def test_the_bounds_on_the_return_hold_its_mean_and_agree_with_the_verdict(least, verdict):
    returns = np.random.default_rng(0).normal(-100, 20, 200)
    result = SequentialTest(0.1, least, floor=-1000).judge(episodes(np.zeros(200), returns))
    low, high = result["return_bounds"]
    assert result["verdict"] == verdict
    assert -150 < low < -100 < high < -50


def test_copies_of_one_episode_are_one_episode():
    result = SequentialTest(0.1, None, 0).judge(episodes([0] * 99)._replace(course=np.ones(99)))
    assert (result["verdict"], result["episodes"], result["needed"]) == ("undecided", 1, None)


def test_a_floor_above_the_limit_does_not_let_a_few_episodes_pass():
    result = SequentialTest(None, -12, floor=-3).judge(episodes([0] * 10, [-10] * 10))
    assert (result["verdict"], result["return_range"]) == ("undecided", (-24, 0))


def test_copies_of_a_failing_episode_fail():
    result = SequentialTest(0.1, None, 0).judge(episodes([1] * 16)._replace(course=np.ones(16)))
    assert (result["verdict"], result["identical"]) == ("failed", True)


def test_the_paired_interval_of_failures_covers_the_difference():
    luck = np.random.default_rng(0).random((1000, 40))
    found = [compare_failures(episodes(row < 0.05), episodes(row < 0.25)) for row in luck]
    assert np.mean([low <= -0.2 <= high for low, high in (c["interval"] for c in found)]) > 0.93
    assert {c["verdict"] for c in found} == {"better", "undecided"}
