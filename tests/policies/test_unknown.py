"""Where nothing is known, the risk is 1."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from msgspec.structs import replace as changed
from written_runs import balancer, rows, write_run

import surefoot
from surefoot.core.networks import MLP, Actor, identity_normaliser
from surefoot.core.settings import AlarmSettings
from surefoot.core.spaces import Part, Spaces
from surefoot.ensemble.voting import single
from surefoot.policies.graph import policy_graph
from surefoot.safety.risk import CalibratedRisk, SafetyCritic, read_risk_model
from surefoot.safety.support import fit_support

OLD = Path(__file__).parents[1] / "runs/format-1"
UNKNOWN = np.float32([[4.5, 0, 0, 0], [0, 0, 0.5, 0], [0, np.nan, 0, 0], [0, 0, 0, -np.inf]])


def graph_answers(policy, obs):
    session = onnxruntime.InferenceSession(policy_graph(policy).SerializeToString())
    return session.run(None, {"obs": obs})


def support_of(obs, spaces):
    class Logged:
        rows, manifest = len(obs), type("Manifest", (), {"spaces": spaces})

        def pieces(self):
            return [rows(obs)]

    return fit_support(Logged())


def test_an_old_run_knows_its_data_in_python_and_in_the_graph():
    policy = surefoot.load(OLD / "run")
    obs = np.float32([*UNKNOWN, [0, 0, 0, 0]])
    decision, (action, _, risk) = policy.decide(obs), graph_answers(policy, obs)
    assert decision.escalated.tolist() == (risk == 1).tolist() == [True] * 4 + [False]
    np.testing.assert_allclose(decision.risk, risk, atol=1e-5)
    assert decision.action.tolist() == action.tolist()


def test_an_old_copy_judges_by_its_normaliser():
    run = surefoot.Run(OLD / "run")
    risk_model = read_risk_model(surefoot.Run(run.path, changed(run.manifest, log=[])))
    assert not risk_model.support(UNKNOWN).any()
    assert risk_model.support(
        np.float32(json.loads((OLD / "expected.json").read_text())["obs"])
    ).all()


def test_the_fallback_acts_for_a_failed_sensor():
    policy = surefoot.load(OLD / "run", threshold=1, fallback=lambda obs: 1)
    assert policy.predict(UNKNOWN)[0].tolist() == [1] * 4
    assert policy.escalations == 4


def test_the_support_ends_where_episodes_failed(tmp_path):
    obs = np.random.default_rng(0).uniform(-0.2, 0.2, (500, 4))
    after, fell = np.float32(obs), np.arange(500) < 3
    after[fell, 0] = 0.205
    log = rows(obs, next_obs=after, failed=fell, terminated=fell)
    support = fit_support(write_run(tmp_path, log, {500: balancer()}))
    assert support(np.float32([[0.21, 0, 0, 0], [-0.21, 0, 0, 0]])).tolist() == [False, True]


@pytest.mark.parametrize("size", [2, 17, 348])
def test_fresh_data_is_inside_and_sensors_that_disagree_are_not(size):
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(6000, 8)) @ rng.normal(size=(8, size)) + rng.laplace(size=(6000, size))
    pairs = 1 + size // 50
    obs[:, : 2 * pairs] = rng.uniform(-1, 1, (6000, pairs)).repeat(2, axis=1)
    support = support_of(obs[:4000], Spaces((Part(shape=(size,)),), Part(categories=2)))
    fresh = np.float32(obs[4000:])
    assert support(fresh).all()
    fresh[:, : 2 * pairs] = [0.9, -0.9] * pairs
    assert not support(fresh).any()


def cells_policy(**guardrails):
    """Three cells, of which the data hold two. Every failure's peak is the risk of those."""
    spaces, plain = Spaces((Part(categories=3),), Part(categories=2)), identity_normaliser(3)
    net = MLP((np.zeros((3, 2), np.float32),), (np.float32([[-1, -2]]),))
    risk_model = CalibratedRisk(
        SafetyCritic(plain, net, 2), np.full((99, 1), -1, np.float32), 1.0, 0.0, 1, 2, True
    )
    risk_model = replace(risk_model, support=support_of(np.eye(3)[np.arange(100) % 2], spaces))
    return surefoot.Policy(single(Actor(plain, net, "argmax"), 0), spaces, risk_model, **guardrails)


def test_unseen_and_impossible_cells_have_risk_one():
    policy, cells = cells_policy(), np.array([0, 1, 2, 3, -1])
    expected = [1 / (1 + np.e)] * 2 + [1] * 3
    np.testing.assert_allclose(policy.decide(cells).risk, expected, atol=1e-6)
    np.testing.assert_allclose(graph_answers(policy, cells)[2], expected, atol=1e-6)
    with pytest.raises(surefoot.SurefootError, match="whole number from 0 to 2"):
        policy.predict(3)


def test_tied_peaks_are_announced_though_a_runtime_rounds_them_down():
    policy = cells_policy(alarm=AlarmSettings(miss_rate=0.1))
    risk = policy.decide(0).risk
    assert risk - 1e-3 < policy.threshold < risk - 1e-5
