import gymnasium as gym
import numpy as np
import pytest
from probes import Ledge

import surefoot
from surefoot import SurefootError
from surefoot.core.records import Origin
from surefoot.envs.jax_envs import cartpole_fallen
from surefoot.starts import Scored
from surefoot.starts.gaussian_process import GaussianProcessSelector, pick, posterior, shifted_grid
from surefoot.starts.selectors import sobol_points

QUICK = {"ensemble": "none", "eval_episodes": 0, "checkpoints": 2, "gradient_steps": 1}
NEVER_LEARNS = QUICK | {"exploration_final_eps": 1.0, "net_arch": [8], "train_freq": 16}


def chosen(run):
    log = run.log()
    return log.state[log.origin == Origin.CHOSEN], log.score[log.origin == Origin.CHOSEN]


def episode_lengths(log):
    return np.diff(np.flatnonzero(log.origin), append=len(log.origin))


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("starts", ["uniform", "condition", "grid-gp", "random-gp", "auto"])
def test_every_selector_works_under_both_drivers(starts, compiled, tmp_path):
    run = surefoot.train(
        "CartPole-v1", 300, out=tmp_path, starts=starts, compiled=compiled, **QUICK
    )
    log, (states, scores) = run.log(), chosen(run)
    assert len(states) > 3
    assert np.abs(states[:, 0]).max() > 0.05  # beyond the environment's own resets
    assert not cartpole_fallen(states).any()
    np.testing.assert_allclose(log.obs[log.origin == Origin.CHOSEN], states, atol=1e-6)
    assert np.isfinite(scores).all() == (starts not in ("uniform", "auto"))


@pytest.mark.parametrize("starts", ["uniform", "condition", "random-gp", "auto"])
def test_without_a_box_starts_are_snapshots_of_visited_states(starts, tmp_path):
    run = surefoot.train(Ledge(box=False), 600, out=tmp_path, starts=starts, **NEVER_LEARNS)
    log = run.log()
    firsts = np.flatnonzero(log.origin == Origin.CHOSEN)
    assert len(firsts)
    assert all(log.state[row, 0] in log.state[:row, 0] for row in firsts)


def test_hopper_restarts_from_healthy_snapshots(tmp_path):
    run = surefoot.train("Hopper-v5", 300, out=tmp_path, starts="condition", **QUICK)
    states, _ = chosen(run)
    assert len(states)
    assert (states[:, 1] > 0.7).all()
    assert (np.abs(states[:, 2]) < 0.2).all()


def test_a_users_score_draws_starts_to_where_it_is_high(tmp_path):
    rightmost = Scored(lambda agent, obs, rng: obs[:, 0])
    run = surefoot.train(Ledge(), 1500, out=tmp_path, starts=rightmost, **NEVER_LEARNS)
    states, scores = chosen(run)
    assert np.median(states) > 0.6  # uniform would give about 0
    np.testing.assert_allclose(scores, states[:, 0], atol=1e-6)


def test_a_users_selector_is_asked_for_every_episode(tmp_path):
    def count_up(context):
        return [len(context.history.episodes) / 100]

    settings = NEVER_LEARNS | {"starts": count_up, "episode_cut": 5}
    states, _ = chosen(surefoot.train(Ledge(), 100, out=tmp_path, **settings))
    np.testing.assert_allclose(states[:, 0], np.arange(20) / 100)


@pytest.mark.parametrize(("state", "cause"), [([0, 0], "shape"), ([3, 0, 0, 0], "terminal")])
def test_a_selectors_bad_state_is_refused(state, cause, tmp_path):
    with pytest.raises(SurefootError, match=cause):
        surefoot.train("CartPole-v1", 300, out=tmp_path, starts=lambda context: state, **QUICK)


def test_the_share_of_own_resets_anneals_and_episodes_are_cut(tmp_path):
    settings = {"starts": "uniform", "own_share": 0.0, "final_own_share": 1.0, "episode_cut": 4}
    log = surefoot.train(Ledge(), 4000, out=tmp_path, **NEVER_LEARNS | settings).log()
    own = [np.mean(part[part > 0] == Origin.OWN) for part in np.split(log.origin, 4)]
    np.testing.assert_allclose(own, [0.125, 0.375, 0.625, 0.875], atol=0.12)
    assert episode_lengths(log).max() == 4
    assert log.truncated.any()


def test_auto_shares_out_steps_and_lengthens_its_episodes(tmp_path):
    log = surefoot.train("Pendulum-v1", 4000, out=tmp_path, train_freq=64, **QUICK).log()
    lengths, is_own = episode_lengths(log), log.origin[log.origin > 0] == Origin.OWN
    assert lengths[is_own].sum() / 4000 == pytest.approx(0.5, abs=0.12)
    assert lengths[~is_own][0] == 10
    assert lengths[~is_own].max() == 50  # the horizon of a discount of 0.98


@pytest.mark.parametrize(("failure", "replays"), [("terminated", True), ("none", False)])
def test_auto_returns_to_before_failures_only_where_own_episodes_fail(failure, replays, tmp_path):
    run = surefoot.train(Ledge(), 6000, out=tmp_path, failure=failure, **NEVER_LEARNS)
    log = run.log()
    firsts = np.flatnonzero(log.origin == Origin.CHOSEN)
    assert any(log.state[row, 0] in log.state[:row, 0] for row in firsts) == replays


def test_auto_says_so_where_the_state_cannot_be_set(tmp_path):
    run = surefoot.train(Ledge(), 200, out=tmp_path, state_space="none", **NEVER_LEARNS)
    assert not len(chosen(run)[0])
    assert any("cannot be set" in note for note in run.summary["notes"])


@pytest.mark.parametrize(
    ("env", "settings"), [("Swimmer-v5", {"grid_points": 10}), ("Hopper-v5", {})]
)
def test_an_impossible_grid_is_refused_at_once(env, settings, tmp_path):
    with pytest.raises(SurefootError, match="condition"):
        surefoot.train(gym.make(env), out=tmp_path / "run", starts="grid-gp", **settings)
    assert not (tmp_path / "run").exists()


def test_the_process_matches_the_textbook_formulas():
    rng = np.random.default_rng(0)
    known, asked, scores = rng.random((20, 2)), rng.random((7, 2)), rng.normal(5, 3, 20)

    def kernel(a, b):
        return np.exp(-0.5 * np.sum((a[:, None] - b) ** 2, axis=-1) / 0.3**2)

    cross = kernel(asked, known)
    weights = cross @ np.linalg.inv(kernel(known, known) + 0.05 * np.eye(20))
    mean, variance = posterior(known, scores, asked, 0.6)
    np.testing.assert_allclose(mean, scores.mean() + weights @ (scores - scores.mean()), atol=1e-2)
    np.testing.assert_allclose(variance, 1 - np.sum(weights * cross, axis=1), atol=1e-3)


@pytest.mark.parametrize(("threshold", "expected"), [(0.5, 0), (0.2, 1)])
def test_variance_decides_only_above_its_threshold(threshold, expected):
    mean, variance = np.array([3.0, 1.0, 9.0]), np.array([0.1, 0.3, 0.9])
    assert pick(mean, variance, np.array([True, True, False]), threshold) == expected


def test_each_grid_is_the_last_one_shifted_within_a_cell():
    shift = shifted_grid(4, 3, seed=0, episode=8) - shifted_grid(4, 3, seed=0, episode=7)
    assert np.ptp(shift, axis=0).max() < 1e-12
    assert 0 < np.abs(shift).max() < 1 / 4


def test_sobol_points_fill_every_coordinate_evenly():
    points = sobol_points(30, 256, np.random.default_rng(0))
    assert all((np.histogram(column, 16, (0, 1))[0] == 16).all() for column in points.T)


@pytest.mark.parametrize("grid", [True, False])
def test_the_process_follows_the_score(grid, tmp_path):
    def mean_start(sign):
        selector = GaussianProcessSelector(grid, lambda agent, obs, rng: sign * obs[:, 0])
        out = tmp_path / str(sign)
        run = surefoot.train("CartPole-v1", 300, out=out, starts=selector, **QUICK)
        return chosen(run)[0][:, 0].mean()

    assert mean_start(-1) < -1 < 1 < mean_start(1)
