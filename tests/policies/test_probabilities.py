"""The arithmetic of calibration, against known answers."""

import numpy as np
import pytest
from scipy import stats

from surefoot.core.statistics import auroc, conformal_threshold, platt_scaling, quality
from surefoot.safety.calibration import Trace, labelled, peaks_before_failure


def trace(failures, steps, terminated):
    return Trace(np.arange(steps, dtype=float), np.isin(np.arange(steps), failures), terminated)


def test_platt_scaling_recovers_a_known_distortion():
    rng = np.random.default_rng(100)
    logit = rng.normal(0, 2, 40_000)
    fails = rng.random(len(logit)) < stats.logistic.cdf(0.4 * logit - 1.5)
    assert platt_scaling(logit, fails, np.ones(len(logit))) == pytest.approx((0.4, -1.5), abs=0.05)


def test_a_few_separable_episodes_do_not_make_it_certain():
    slope, offset = platt_scaling(np.array([-1.0, 1.0]), np.array([False, True]), np.ones(2))
    assert 1 < slope < 1.1
    assert offset == pytest.approx(0, abs=1e-5)


def test_a_forecast_that_is_backwards_falls_to_the_base_rate():
    logit = np.repeat([-3.0, 3.0], [1000, 3000])
    slope, offset = platt_scaling(logit, logit < 0, np.ones(len(logit)))
    assert 0 < slope < 0.02
    assert stats.logistic.cdf(offset) == pytest.approx(0.25, abs=0.02)


def test_auroc_is_the_mann_whitney_statistic():
    rng = np.random.default_rng(100)
    risk = rng.integers(10, size=500) / 10
    fails = rng.random(500) < risk
    wins = stats.mannwhitneyu(risk[fails], risk[~fails]).statistic
    assert auroc(risk, fails) == pytest.approx(wins / fails.sum() / (~fails).sum())
    assert auroc(risk, np.zeros(500, bool)) is None


def test_scores_worked_by_hand():
    result = quality(np.array([0.25, 0.25, 1.0, 1.0]), np.array([False, False, True, True]))
    assert (result["calibration_error"], result["brier"]) == (0.125, 0.03125)
    assert result["base_brier"] == 0.25


@pytest.mark.parametrize(("count", "rate", "missed"), [(9, 0.1, 0.1), (30, 0.1, 3 / 31)])
def test_conformal_threshold_keeps_its_promise(count, rate, missed):
    # The share of uniform peaks below a threshold is that threshold.
    samples = np.random.default_rng(100).random((3000, count))
    mean = np.mean([conformal_threshold(peaks, rate) for peaks in samples])
    assert mean == pytest.approx(missed, abs=0.005)
    assert conformal_threshold(samples[0, :8], 0.1) is None


def test_labels_look_exactly_one_horizon_ahead():
    assert labelled(trace([4], 5, True), 3, 10)[1].tolist() == [False, False, True, True, True]
    assert labelled(trace([1], 6, False), 2, 6)[1].tolist() == [True, True, False, False, False]


def test_decisions_near_the_cut_are_not_judged_whatever_follows():
    assert labelled(trace([], 6, False), 3, 6)[0].tolist() == [0, 1, 2, 3]
    assert labelled(trace([5], 6, True), 3, 6)[0].tolist() == [0, 1, 2, 3]


def test_peaks_stop_at_the_first_failure_and_at_each_notice():
    traces = [trace([4, 6], 8, False), trace([], 8, False), trace([1], 2, True)]
    assert peaks_before_failure(traces, 3).tolist() == [[4, 3, 2], [1, 0, 0]]
