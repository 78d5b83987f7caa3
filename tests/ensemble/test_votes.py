"""Votes, against NumPy and SciPy, inside a batch of candidates, and as ONNX graphs."""

import jax
import ndonnx
import numpy as np
import onnxruntime
import pytest
from scipy.stats import mode
from written_runs import balancer, linear

from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import SurefootError
from surefoot.core.networks import MLP, Pool
from surefoot.ensemble.candidates import fit_candidates, weight_average
from surefoot.ensemble.endure.risk import Labelled, RiskVote, fit_table
from surefoot.ensemble.voting import Average, Ensemble, Majority, OwnVote
from surefoot.policies.graph import _constant

OBS = np.random.default_rng(0).normal(0, 0.3, (64, 4)).astype(np.float32)
SUBSETS = [(0, 1, 4), (1, 2, 4), (0, 2)]
BUILT_IN = ["critic", "majority", "state-risk", "action-risk", "weights"]


def candidates_of(run, name):
    settings = EnsembleSettings(critic_updates=200, risk_updates=200)
    actors = dict(enumerate(run.actors()))
    return fit_candidates(run, actors, SUBSETS, name, settings, 0, lambda _, each: each[-1])


def through_onnx(policy, obs):
    traced = ndonnx.argument(shape=("batch", obs.shape[1]), dtype=ndonnx.float32)
    policy = jax.tree.map(_constant, policy, is_leaf=lambda node: isinstance(node, MLP))
    model = ndonnx.build({"obs": traced}, policy(traced)._asdict())
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"obs": obs})


def test_majority_is_the_mode():
    proposals = np.float32(np.random.default_rng(0).integers(2, size=(7, 64, 1)))
    np.testing.assert_array_equal(Majority()(OBS, proposals, None).action, mode(proposals).mode)


def test_barred_members_neither_count_nor_act():
    proposals = np.float32([0, 0, 0, 1, 1]).reshape(5, 1, 1)
    allowed = np.array([[True], [False], [False], [True], [True]])
    assert Majority()(OBS[:1], proposals, allowed).member == 3
    assert Average()(OBS[:1], proposals, allowed).action == pytest.approx(2 / 3)
    assert Average()(OBS[:1], proposals, None).action == pytest.approx(2 / 5)


def test_the_weight_average_of_linear_policies_is_the_mean_policy():
    averaged = weight_average([linear([1, 0, 0, 0]), linear([0, 0, 3, 0], bias=0.2)])
    np.testing.assert_array_equal(averaged(OBS)[:, 0], OBS[:, 0] + 3 * OBS[:, 2] + 0.2 > 0)


@pytest.mark.parametrize("name", [*BUILT_IN, "custom"])
def test_the_delivered_subset_acts_as_the_one_that_was_validated(pole_run, name):
    candidates = candidates_of(pole_run, name)
    assert 3 not in candidates.everyone.checkpoints
    for index in range(len(SUBSETS)):
        candidate = candidates.candidate(index)
        in_batch = candidates.everyone(OBS, candidates.allowed[:, [index] * len(OBS)])
        alone = candidate(OBS)
        np.testing.assert_array_equal(alone.action, in_batch.action)
        np.testing.assert_array_equal(
            np.take(candidate.checkpoints, alone.member),
            np.take(candidates.everyone.checkpoints, in_batch.member),
        )


@pytest.mark.parametrize("name", BUILT_IN)
def test_fitted_votes_trace_to_onnx(pole_run, name):
    policy = candidates_of(pole_run, name).candidate(1)
    np.testing.assert_array_equal(through_onnx(policy, OBS)[0], policy(OBS).action)


def test_the_average_and_the_table_trace_to_onnx():
    cells, rng = np.round(5 * OBS), np.random.default_rng(1)
    pool = Pool.of([balancer(), linear([1, -1, 0, 0])])
    seen = [Labelled(cells[:40], own[:40], rng.random(40) < 0.5) for own in pool.propose(cells)]
    for vote in (Average(), RiskVote(fit_table(seen, 1)), RiskVote(fit_table(seen, 2))):
        policy = Ensemble(pool, vote, (0, 1))
        for traced, direct in zip(through_onnx(policy, cells), policy(cells), strict=True):
            np.testing.assert_array_equal(traced, direct)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda obs, proposals: None, "must return an array"),
        (lambda obs, proposals: proposals, "must return an array"),
        (lambda obs, proposals: proposals[0] + 0.5, "an action's index"),
        (lambda obs, proposals: proposals[0] * np.nan, "an action's index"),
    ],
)
def test_a_users_vote_must_give_actions(function, message):
    with pytest.raises(SurefootError, match=message):
        OwnVote(function, 2)(OBS, np.zeros((3, 64, 1), np.float32), None)
