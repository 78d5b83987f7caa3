"""The stated probability of failure, and when none is stated."""

import numpy as np
import pytest

import surefoot
from surefoot import SurefootError
from surefoot.evaluation.quality import risk_quality


def test_the_stated_risk_is_the_probe_s_true_probability(ledge_run):
    x = np.array([-0.7, 0.3, 0.6, 0.9])
    truth = 1 - (1 - np.maximum(x, 0) ** 2 / 5) ** 5
    risk = surefoot.load(ledge_run).decide(x[:, None]).risk
    assert risk == pytest.approx(truth, abs=0.09)
    assert risk.min() > 0


def test_the_default_job_meets_the_targets(guarded_run):
    result = risk_quality(guarded_run, episodes=4000, seed=100)
    assert result["failures"] >= 100
    assert result["auroc"] >= 0.95
    assert result["calibration_error"] <= 0.05
    assert result["brier"] <= result["base_brier"] / 2
    whole = result["whole_episodes"]
    assert whole["failing_episodes"] >= 30
    assert whole["missed"] <= 0.05
    assert whole["false_alarms"] <= 0.05


def test_episodes_that_fail_early_do_not_weigh_more_in_the_score(ledge, ledge_run):
    x = np.linspace(-1, 1, 2001)
    safe = 1 - np.maximum(x, 0) ** 2 / 5
    reached = sum(safe**step for step in range(6))  # the decisions that can be judged
    result = risk_quality(ledge_run, episodes=2000, whole_episodes=0, env=ledge)
    assert result["failures"] / 2000 == pytest.approx(
        np.average(1 - safe**5, weights=reached), abs=0.018
    )


def test_whole_episodes_show_the_probe_s_true_misses_and_false_alarms(ledge, ledge_run):
    policy, x = surefoot.load(ledge_run), np.linspace(-1, 1, 2001)
    alarm = policy.decide(x[:, None]).risk >= 0.2
    fails = 1 - (1 - np.maximum(x, 0) ** 2 / 5) ** 10
    result = risk_quality(ledge_run, episodes=10, whole_episodes=600, threshold=0.2, env=ledge)
    whole = result["whole_episodes"]
    assert whole["missed"] == pytest.approx(np.average(~alarm, weights=fails), abs=0.06)
    assert whole["false_alarms"] == pytest.approx(np.average(alarm, weights=1 - fails), abs=0.05)
    assert whole["safe_episodes"] == pytest.approx(600 * (1 - fails.mean()), abs=35)


def test_whole_episodes_can_be_left_out_and_are_bounded(guarded_run):
    assert "whole_episodes" not in risk_quality(guarded_run, episodes=10, whole_episodes=0)
    with pytest.raises(SurefootError, match="fewer episodes"):
        risk_quality(guarded_run, whole_episodes=10**6)
    with pytest.raises(SurefootError, match="at most 20 steps"):
        risk_quality(guarded_run, notice=21)


def test_calibration_steps_are_counted_and_within_the_budget(ledge, ledge_run, tmp_path):
    taken = []

    class Counted(ledge.env):
        def step(self, action):
            taken.append(action)
            return super().step(action)

    task, before = surefoot.Task(Counted).filled_from(ledge), surefoot.Run(ledge_run).ledger
    run = surefoot.build_ensemble(
        ledge_run, method="none", env=task, calibration_steps=300, out=tmp_path
    )
    spent = len(taken) - (run.ledger["check"] - before.get("check", 0))
    assert 290 < spent == run.summary["risk"]["steps"] <= 300
    assert run.steps - ledge_run.steps == spent
    assert ledge_run.steps <= 12_000


def test_the_promised_miss_rate_holds_on_fresh_episodes(ledge, ledge_run):
    strict, lax = (
        risk_quality(ledge_run, episodes=800, seed=100, miss_rate=rate, env=ledge)
        for rate in (0.1, 0.4)
    )
    assert strict["missed"] == pytest.approx(0.1, abs=0.07)
    assert lax["missed"] == pytest.approx(0.4, abs=0.1)
    assert 0 < lax["false_alarms"] < strict["false_alarms"] < 0.5


def test_a_miss_rate_is_refused_with_too_few_failures(ledge_run):
    with pytest.raises(SurefootError, match="at least 999 failing episodes"):
        surefoot.load(ledge_run, miss_rate=0.001)


def test_only_the_delivered_policy_states_a_risk(ledge_run):
    assert surefoot.load(ledge_run, "last").decide([0.5]).risk > 0
    other = surefoot.load(ledge_run, 0)
    assert other.decide([0.5]).risk is None
    assert "delivered" in other.no_risk_reason


def test_no_rule_gives_no_probability(pendulum_run):
    assert surefoot.load(pendulum_run).decide([1, 0, 0]).risk is None
    assert "no failure rule" in pendulum_run.summary["risk"]["refused"]
    with pytest.raises(SurefootError, match="no failure rule"):
        surefoot.load(pendulum_run, threshold=0.5)


def test_no_logged_failure_gives_no_probability(pendulum_run, tmp_path):
    run = surefoot.build_ensemble(
        pendulum_run, method="none", failure="terminated", calibration_steps=500, out=tmp_path
    )
    assert surefoot.load(run).decide([1, 0, 0]).risk is None
    assert "calibration" not in run.ledger
    with pytest.raises(SurefootError, match="holds no failure"):
        risk_quality(run)
