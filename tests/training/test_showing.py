"""Training that stops once a test has shown the user's limits to be met."""

import gymnasium as gym
import numpy as np
import pytest

import surefoot
from surefoot import SurefootError, Task
from surefoot.training.showing import alpha_of

QUICK = {"eval_episodes": 0, "gradient_steps": 1, "critic_updates": 50, "calibration_steps": 0}


class Follow(gym.Env):
    """Five steps on which the action must match a sign. Some episodes fail whatever is done."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)
    failure_rule = "terminated"

    def __init__(self, doomed=0.0):
        self._doomed, self.calls = doomed, []

    def _show(self):
        self.sign = self.np_random.integers(2)
        return np.array([(2 * self.sign - 1) * self.np_random.uniform(0.5, 1)], "f")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.falls = self.np_random.random() < self._doomed
        return self._show(), {}

    def step(self, action):
        self.calls.append(action)
        fails = bool(action != self.sign or self.falls)
        return self._show(), 1.0 - fails, fails, False, {}


def train(env, steps, out, **settings):
    return surefoot.train(Task(env, episode_cap=5), steps, out=out, **QUICK | settings)


def test_training_stops_at_the_first_pass_and_delivers_that_checkpoint(tmp_path):
    env = Follow()
    run = train(env, 6000, tmp_path, max_failure_rate=0.05, min_return=3)
    shown = run.manifest.results["shown"]
    assert shown["verdict"] == shown["test"]["verdict"] == "passed"
    assert shown["test"]["episodes"] >= np.log(alpha_of(0)) / np.log(0.95)
    assert run.ledger["sign-off"] == sum(look["steps"] for look in shown["looks"])
    assert run.steps == len(env.calls) - run.ledger.get("check", 0) < 3000
    assert run.manifest.checkpoints[-1].step == shown["test"]["step"] == run.rows
    assert surefoot.load(run).ensemble.checkpoints == (len(run.manifest.checkpoints) - 1,)
    assert run.verdict.findings["In training"].startswith(f"Passed at step {run.rows:,}")
    assert run.verdict.headline.startswith("Good: the policy passed")
    assert train(env, 9000, tmp_path, resume=True).steps == run.steps


def test_a_limit_that_is_missed_is_never_passed_and_keeps_to_the_budget(tmp_path):
    env = Follow(doomed=0.15)
    run = train(env, 2000, tmp_path, max_failure_rate=0.05)
    shown = run.manifest.results["shown"]
    assert shown["verdict"] == "undecided"
    assert len(shown["looks"]) >= 4
    assert all(look["failures"] for look in shown["looks"])
    assert 1000 < run.steps == len(env.calls) - run.ledger.get("check", 0) <= 2000

    longer = train(env, 4000, tmp_path, resume=True)
    looks = longer.manifest.results["shown"]["looks"]
    assert run.steps < longer.steps <= 4000
    assert len(looks) > len(shown["looks"])
    assert sum(look["alpha"] for look in looks) < 0.05


class Twins(Follow):
    """Its episodes are of two kinds, and most are of the first."""

    def _show(self):
        return np.array([2 * self.sign - 1], "f")

    def reset(self, *, seed=None, options=None):
        self.sign = int(np.random.default_rng(seed).random() < 0.3)
        return super().reset(seed=seed)


def test_a_look_goes_on_after_episodes_that_were_alike_by_chance(tmp_path):
    run = train(Twins(0.0), 6000, tmp_path, max_failure_rate=0.05, min_return=3)
    assert run.summary["shown"]["verdict"] == "passed"
    assert not any(
        look["identical"] and look["failures"] == 0 for look in run.summary["shown"]["looks"]
    )


def test_the_report_and_the_risk_are_tested_under_the_perturbations_of_training(tmp_path):
    """One step of delay makes half of all actions wrong."""
    settings = {"perturb": "delay:1", "calibration_steps": 100, "eval_episodes": 10}
    run = train(Follow, 900, tmp_path / "run", **settings)
    assert "fresh episodes under delay:1" in run.verdict.headline
    quality = surefoot.risk_quality(run, env=Follow, episodes=100)
    assert quality["whole_episodes"]["failing_episodes"] > 70
    surefoot.write_report(run, tmp_path / "page.html", env=Follow, steps=2000, refits=0)
    assert "5 steps under delay:1 from own resets" in (tmp_path / "page.html").read_text()


def test_a_budget_that_cannot_hold_the_test_goes_to_training(tmp_path):
    run = train(Follow, 600, tmp_path, max_failure_rate=0.001, ensemble="none")
    shown = run.manifest.results["shown"]
    assert (run.rows, shown["verdict"], shown["looks"]) == (600, "undecided", [])
    assert shown["steps_to_pass"] > 5 * 3000


def test_a_failure_rate_needs_a_failure_rule(tmp_path):
    with pytest.raises(SurefootError, match="`max_failure_rate` needs a `failure` rule"):
        surefoot.train("Pendulum-v1", 1000, out=tmp_path, max_failure_rate=0.1)
