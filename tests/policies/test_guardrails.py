"""Thresholds, fallbacks and constraints."""

import numpy as np
import pytest

import surefoot
from surefoot import SurefootError
from surefoot.core.networks import MLP, Actor, Pool, identity_normaliser
from surefoot.core.spaces import Part, Spaces
from surefoot.ensemble.voting import Average, Ensemble

SAFE, DOOMED = [0, 0, 0, 0], [0, 0, 0.19, 1.8]
TORQUE = Part(shape=(1,), low=(-2.0,), high=(2.0,))


def averaging(torques, observation, **guardrails):
    """The mean of members that each propose one fixed torque."""
    spaces = Spaces(observation, TORQUE)
    zeros = np.zeros((spaces.obs_size, 1), np.float32)
    nets = [MLP((zeros,), (np.float32([[torque / 2]]),)) for torque in torques]
    pool = Pool.of([Actor(identity_normaliser(spaces.obs_size), net, "clip") for net in nets])
    return surefoot.Policy(Ensemble(pool, Average(), tuple(range(len(nets)))), spaces, **guardrails)


def test_a_threshold_escalates_and_changes_no_action(guarded_run, states):
    plain = surefoot.load(guarded_run).decide(states[:500])
    policy = surefoot.load(guarded_run, threshold=0.3, log_size=5)
    decision = policy.decide(states[:500])
    assert np.array_equal(plain.escalated, plain.risk == 1)
    assert np.array_equal(decision.escalated, plain.risk >= 0.3)
    assert np.array_equal(decision.action, plain.action)
    assert policy.escalations == decision.escalated.sum() > 5
    assert [h.step for h in policy.handovers] == np.flatnonzero(decision.escalated)[-5:].tolist()


def test_the_fallback_acts_in_escalated_steps_alone(guarded_run):
    own = surefoot.load(guarded_run).predict([SAFE, DOOMED])[0]
    policy = surefoot.load(guarded_run, threshold=0.5, fallback=lambda obs: 1 - own[1])
    assert policy.predict([SAFE, DOOMED])[0].tolist() == [own[0], 1 - own[1]]
    obs = np.array(DOOMED)
    decision = policy.decide(obs)
    obs[:] = 0
    assert (decision.member, decision.escalated) == (-1, True)
    last = policy.handovers[-1]
    assert (last.step, last.reason, last.proposed, last.action) == (2, "risk", own[1], 1 - own[1])
    assert last.observation.tolist() == DOOMED


def test_a_vetoed_action_is_taken_only_with_escalation(guarded_run, states):
    policy = surefoot.load(guarded_run, constraint=lambda obs, action: action == (obs[0] > 0))
    obs = states[:300]
    decision, wanted = policy.decide(obs), obs[:, 0] > 0
    members = np.array([surefoot.load(guarded_run, i).predict(obs)[0] for i in range(20)])
    vetoed = (members != wanted).all(0)
    assert np.array_equal(decision.escalated, vetoed | (decision.risk == 1))
    assert np.array_equal(decision.action != wanted, vetoed)
    assert np.array_equal(members[decision.member, np.arange(300)], decision.action)


def test_vetoing_all_escalates_even_with_no_risk(pendulum_run):
    policy = surefoot.load(pendulum_run, constraint=lambda obs, action: False)
    assert policy.decide([1, 0, 0]).escalated
    assert policy.handovers[0].reason == "veto"
    with pytest.raises(SurefootError, match="vetoed every"):
        policy.predict([1, 0, 0])
    policy = surefoot.load(pendulum_run, constraint=lambda *_: False, fallback=lambda obs: 1.5)
    assert policy.predict([1, 0, 0])[0].tolist() == [1.5]


def test_a_forbidden_blend_gives_way_to_the_nearest_allowed_proposal():
    policy = averaging([-2, 1.5], (Part(shape=(1,)),), constraint=lambda _, a: abs(a[0]) > 1)
    decision = policy.decide([0.0])
    assert abs(decision.action[0]) > 1
    assert not decision.escalated


def test_users_functions_see_single_observations_in_their_own_layout():
    seen = []
    parts = (Part(("a", 0), shape=(2,)), Part(("a", 1), categories=3), Part(("b",), shape=(1,)))
    policy = averaging([1], parts, constraint=lambda obs, _: bool(seen.append(obs)))
    policy.decide({"a": ([[1, 2], [3, 4]], [0, 2]), "b": [[5], [6]]})
    assert [(o["a"][0].tolist(), o["a"][1], o["b"][0]) for o in seen] == [
        ([1, 2], 0, 5),
        ([3, 4], 2, 6),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 1.5}, "threshold"),
        ({"threshold": float("nan")}, "threshold"),
        ({"miss_rate": 0}, "miss_rate"),
        ({"threshold": 0.5, "miss_rate": 0.1}, "not both"),
        ({"miss_rate": 0.5, "notice": 21}, "at most 20"),
        ({"fallback": print}, "Nothing would ever call"),
        ({"constraint": "limits"}, "must be a function"),
        ({"constraint": lambda obs, action: None}, "True to allow"),
        ({"threshold": 0, "fallback": lambda obs: None}, "fallback returned None"),
        ({"threshold": 0, "fallback": lambda obs: 2}, "from 0 to 1"),
        ({"threshold": 0, "fallback": lambda obs: 0.5}, "whole number"),
    ],
)
def test_mistakes_are_named(guarded_run, options, message):
    with pytest.raises(SurefootError, match=message):
        surefoot.load(guarded_run, **options).predict(SAFE)


def test_a_bad_reading_gives_no_action(guarded_run):
    with pytest.raises(SurefootError, match="nan at coordinate 2"):
        surefoot.load(guarded_run).predict([0, 0, np.nan, 0])
