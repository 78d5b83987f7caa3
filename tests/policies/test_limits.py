"""Limits that a log shows, and the forecasts of crossing them."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from written_runs import balancer, rows, write_run

import surefoot
from surefoot.core.arrays import sigmoid
from surefoot.core.networks import MLP, identity_normaliser
from surefoot.core.pytrees import stacked
from surefoot.core.records import join
from surefoot.policies.graph import policy_graph
from surefoot.safety.limits import find_limits, fit_forecasts
from surefoot.safety.risk import SafetyCritic


def drifts(path, turning=0.0, offset=0.0, lowest=-np.inf):
    """Positions that drift, and fail past 1. A share of `turning` jump back just before that."""
    rng, episodes = np.random.default_rng(0), []
    for _ in range(100):
        speed = rng.uniform(-0.01, 0.01)
        x = rng.uniform(-1, 1) + speed * np.arange(61)
        if rng.random() < turning:
            x[x > 1] -= 1
        x = x[: np.argmax(x > 1) + 1 if x.max() > 1 else None]
        if x.min() < lowest:
            continue
        obs = np.column_stack([x + offset, np.full(len(x), speed), rng.normal(size=(len(x), 2))])
        obs[x > 1, 2] = 9  # a fall's side effect, in one failure out of three
        obs[-1, 2] *= len(x) % 3 == 0
        fell = x[1:] > 1
        episodes.append(rows(obs[:-1], next_obs=np.float32(obs[1:]), failed=fell, terminated=fell))
    return write_run(path, join(episodes), {1: balancer()})


@pytest.mark.parametrize("offset", [0, 300])
def test_a_drift_slower_than_any_that_failed_is_seen_coming(tmp_path, offset):
    run = drifts(tmp_path, offset=offset)
    limits = find_limits(run)
    assert limits.sides.T.tolist() == [[1, 0, 0, 0]]
    assert limits.values == pytest.approx([1 + offset], abs=0.002)
    forecasts = fit_forecasts(run, limits, 20)
    obs = np.float32(
        [[0.998, 4e-4, 0, 0], [0.9, 0.01, 0, 0], [0.99, -0.001, 0, 0], [0.7, 0.01, 0, 0]]
    )
    obs[:, 0] += offset
    assert sigmoid(forecasts(obs).max(1)) == pytest.approx([1, 1, 0, 0], abs=0.02)


@pytest.mark.parametrize(("lowest", "risk"), [(-1, 1), (-np.inf, 0)])
def test_a_limit_is_mirrored_unless_the_log_went_past_its_image(tmp_path, lowest, risk):
    run = drifts(tmp_path, lowest=lowest)
    forecasts = fit_forecasts(run, find_limits(run), 20)
    assert sigmoid(forecasts(np.float32([[-0.97, -0.01, 0, 0]])).max()) == pytest.approx(risk)


def test_no_forecast_looks_past_the_horizon(tmp_path):
    run = drifts(tmp_path)
    forecasts = fit_forecasts(run, find_limits(run), 5)
    assert (
        forecasts(np.float32([[0.96, 0.01, 0, 0], [0.94, 0.01, 0, 0]])).max(1) > 0
    ).tolist() == [
        True,
        False,
    ]


def test_a_limit_that_is_mostly_escaped_gets_no_forecast(tmp_path):
    run = drifts(tmp_path, turning=0.7)
    limits = find_limits(run)
    assert len(limits.values) == 1
    assert fit_forecasts(run, limits, 20) is None


@pytest.mark.parametrize("failing", [slice(10, 11), slice(None)])
def test_failures_among_the_safe_observations_show_no_limit(tmp_path, failing):
    failed = np.zeros(50, bool)
    failed[failing] = True
    run = write_run(tmp_path, rows(np.arange(200).reshape(50, 4), failed=failed), {1: balancer()})
    limits = find_limits(run)
    assert (len(limits.values), limits.explained) == (0, 0)
    assert fit_forecasts(run, limits, 20) is None


def test_a_cart_with_a_weak_motor_is_announced_before_it_leaves_the_track(guarded_run):
    policy, env = surefoot.load(guarded_run), gym.make("CartPole-v1").unwrapped
    env.force_mag, rng, peaks = 5.0, np.random.default_rng(0), []
    for _ in range(60):
        env.reset(seed=0)
        env.state = obs = rng.choice([-1, 1]) * rng.uniform([2.2, 0, 0, 0], [2.35, 0.4, 0.03, 0])
        risks, fell = [], False
        while not fell and len(risks) < 100:
            decision = policy.decide(obs)
            risks.append(decision.risk)
            obs, _, fell, *_ = env.step(int(decision.action))
        peaks += [max(risks[-20:-2])] if fell else []
    assert len(peaks) >= 20
    assert min(peaks) >= 0.3


def test_members_are_averaged_as_probabilities():
    biases = np.float32([[[-9, 0]], [[-1, 50]]])
    net = stacked(MLP((np.zeros((1, 2), np.float32),), (bias,)) for bias in biases)
    logit = SafetyCritic(identity_normaliser(1), net, 2)(np.zeros((2, 1)), np.float32([[0], [1]]))
    assert sigmoid(logit) == pytest.approx(sigmoid(biases).mean(0)[0], abs=1e-6)


def test_the_graph_states_the_risk_of_members_and_forecasts(guarded_run, states):
    policy = surefoot.load(guarded_run)
    critic = policy.guard.critic
    assert critic.forecasts is not None
    other = replace(critic.net, biases=tuple(bias + 0.1 for bias in critic.net.biases))
    policy.guard = replace(policy.guard, critic=replace(critic, net=stacked([critic.net, other])))
    session = onnxruntime.InferenceSession(policy_graph(policy).SerializeToString())
    (risk,) = session.run(["risk"], {"obs": states[:500]})
    np.testing.assert_allclose(risk, policy.decide(states[:500]).risk, atol=1e-4)
