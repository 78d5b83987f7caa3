from dataclasses import replace

import numpy as np
import pytest
from probes import Ledge

import surefoot
from surefoot.core.arrays import sigmoid
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.networks import MLP, Actor, Pool, identity_normaliser
from surefoot.ensemble.critic_vote import TRUSTED_ERROR, _safest_then_best, fit_critic_vote
from surefoot.ensemble.delivery import stored_policy
from surefoot.ensemble.voting import CriticVote
from surefoot.envs.jax_envs import CARTPOLE
from surefoot.models.dynamics import fit_dynamics
from surefoot.models.ope import Critic

ONE_OBS = np.zeros((1, 1), np.float32)


def stubborn(action):
    net = MLP((np.zeros((1, 2), "f"),), (np.eye(2, dtype="f")[[action]],))
    return Actor(identity_normaliser(1), net, "argmax")


def winner(risks, values, tolerance=0.05, margin=0.0, allowed=None):
    """Who acts under a critic that gives fixed answers. The last member is the favourite."""
    heads = np.concatenate([np.log(np.divide(risks, np.subtract(1, risks))), values])
    net = MLP((np.zeros((1, len(heads)), "f"),), (heads[None].astype("f"),))
    critic = Critic(identity_normaliser(1), net, len(risks), 1)
    vote = CriticVote(critic, len(risks) - 1, margin, tolerance)
    mask = None if allowed is None else np.array(allowed)[:, None]
    return vote(ONE_OBS, np.zeros((len(risks), 1, 1), "f"), mask).member[0]


def test_risk_comes_before_value():
    assert winner([0.1, 0.12, 0.5], [1, 2, 9]) == 1
    assert winner([0.1, 0.12, 0.5], [1, 2, 9], tolerance=0) == 0
    assert winner([0.1, 0.12, 0.5], [1, 2, 9], tolerance=1) == 2


def test_the_favourite_gives_way_only_beyond_its_margin():
    assert winner([0.1, 0.3], [1.1, 1.0], margin=0.2) == 1
    assert winner([0.1, 0.4], [1.1, 1.0], margin=0.2) == 0
    assert winner([0.1, 0.3], [1.3, 1.0], margin=0.2) == 0


def test_a_vetoed_favourite_never_acts():
    assert winner([0.9, 0.1], [0, 9], margin=None, allowed=[True, False]) == 0


def test_the_order_of_members_cannot_matter():
    rng = np.random.default_rng(0)
    for _ in range(20):
        risks, values, order = rng.uniform(0.01, 0.2, 6), rng.normal(size=6), rng.permutation(6)
        assert order[winner(risks[order], values[order])] == winner(risks, values)


@pytest.fixture(scope="module")
def ledge_run(tmp_path_factory):
    """A log of random play on the ledge."""
    settings = {"starts": "uniform", "episode_cap": 60, "gamma": 0.9, "exploration_final_eps": 1.0}
    out = tmp_path_factory.mktemp("ledge")
    return surefoot.train(Ledge(), 3000, out=out, ensemble="none", eval_episodes=0, **settings)


def test_the_critic_learns_each_members_own_risk_and_value(ledge_run):
    pool = Pool.of([stubborn(0), stubborn(1)])
    settings = EnsembleSettings(risk_gamma=0.9, switch_margin=0)
    vote = fit_critic_vote(ledge_run, pool, settings, np.random.default_rng(0))
    obs = np.array([[0.225], [0.525], [0.825]], np.float32)
    steps_to_fall = np.array([16, 10, 4])
    logit, value = vote.judge(obs, pool.propose(obs))
    np.testing.assert_allclose(sigmoid(logit), [[0, 0, 0], 0.9 ** (steps_to_fall - 1)], atol=0.08)
    np.testing.assert_allclose(value, [[1, 1, 1], 1 - 0.9**steps_to_fall], atol=0.08)
    assert (vote(obs, pool.propose(obs), None).member == 0).all()


@pytest.mark.parametrize(("rehearsal", "favourite"), [(True, 0), (False, 1)])
def test_model_based_evaluation_favours_the_member_that_lasts(ledge_run, rehearsal, favourite):
    pool, settings = Pool.of([stubborn(0), stubborn(1)]), EnsembleSettings(rehearsal=rehearsal)
    vote = fit_critic_vote(ledge_run, pool, settings, np.random.default_rng(0))
    assert (vote.favourite, vote.model_based) == (favourite, rehearsal)
    near_the_edge = np.array([[0.8]], np.float32)
    assert vote(near_the_edge, pool.propose(near_the_edge), None).member[0] == 0


def test_the_model_predicts_cartpole_and_is_not_trusted_with_random_dynamics(pole_run):
    log, rng = pole_run.log(), np.random.default_rng(0)
    model, error = fit_dynamics(log, pole_run.manifest.spaces, rng)
    assert error < TRUSTED_ERROR
    other_action = 1 - log.action
    expected, _, _ = CARTPOLE.step(log.obs, other_action[:, 0])
    assert np.median(np.abs(model(log.obs, other_action).next_obs - expected)) < 0.005
    jitter = rng.normal(0, 0.05, log.obs.shape).astype("f")
    noisy = log._replace(next_obs=log.next_obs + jitter)
    assert fit_dynamics(noisy, pole_run.manifest.spaces, rng)[1] > TRUSTED_ERROR


def test_the_main_job_balances_in_the_real_environment(tmp_path):
    run = surefoot.train("CartPole-v1", 10_000, episode_cap=10_000, out=tmp_path, eval_episodes=0)
    assert run.steps <= 10_000
    assert surefoot.evaluate(run, episodes=3, compiled=False)["mean_return"] >= 9500


def test_leaving_out_idle_members_changes_no_decision(pole_run):
    ensemble, obs = stored_policy(pole_run, "ensemble", everyone=True), pole_run.log().obs
    ensemble = replace(ensemble, vote=replace(ensemble.vote, favourite=2, margin=None))
    alone = ensemble.without_idle_members()
    assert alone.checkpoints == (2,)
    np.testing.assert_array_equal(alone(obs).action, ensemble(obs).action)


def test_a_wall_stops_the_model_and_any_other_limit_ends_its_map(pole_run):
    log = pole_run.log()
    walled = {name: getattr(log, name).clip(-0.02, None) for name in ("obs", "next_obs")}
    log = log._replace(**{name: np.float32(rows) for name, rows in walled.items()})
    model, _ = fit_dynamics(log, pole_run.manifest.spaces, np.random.default_rng(0))
    step = model(np.float32([[0, -0.5, 0, 0], [0, 30, 0, 0]]), np.zeros((2, 1), np.float32))
    assert step.failed.tolist() == [False, True]
    assert step.next_obs[0, 1] == np.float32(-0.02)


def test_a_model_in_which_every_member_fails_chooses_none():
    returns = np.full((3, 2), 100.0)
    assert _safest_then_best(np.array([[5, 6], [6, 6], [6, 6]]), returns) is None
    assert _safest_then_best(np.array([[0, 6], [6, 6], [6, 6]]), returns) == 0
