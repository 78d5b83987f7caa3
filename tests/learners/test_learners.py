import gymnasium as gym
import jax
import numpy as np
import pytest
import torch
from probes import Match, Trip
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution

import surefoot
from surefoot.core.arrays import stream
from surefoot.core.networks import init_mlp
from surefoot.data.scaling import RunningStats
from surefoot.envs.task import Task, open_simulator
from surefoot.learners.sac import squashed_sample
from surefoot.training.presets import resolve_settings

ALGOS = ["dqn", "ddpg", "td3", "sac"]


@pytest.mark.parametrize("algo", ALGOS)
def test_learns_the_action_that_each_observation_calls_for(algo, tmp_path):
    env = Match(discrete=algo == "dqn")
    settings = {"algo": algo, "gradient_steps": 2, "net_arch": [32], "learning_starts": 300}
    run = surefoot.train(env, 1200, out=tmp_path, ensemble="none", eval_episodes=0, **settings)
    obs = np.array([[-1.0], [1.0]])
    actions, _ = surefoot.load(run).predict(obs)
    np.testing.assert_allclose(actions.ravel(), env.wanted(obs).ravel(), atol=0.35)


def test_sacs_density_is_sb3s():
    out, noise = np.split(np.random.default_rng(0).normal(0, 0.5, (50, 9)).astype("f"), [6], 1)
    action, log_density = squashed_sample(out, noise)
    theirs = SquashedDiagGaussianDistribution(3).proba_distribution(*torch.tensor(out).chunk(2, 1))
    expected = theirs.log_prob(torch.tensor(np.asarray(action)))
    np.testing.assert_allclose(log_density, expected, atol=1e-3)


def test_running_moments_equal_those_of_all_the_data():
    rows = np.random.default_rng(0).normal([1e4, -3, 0], [1e-2, 50, 1], (500, 3))
    stats = RunningStats.empty(2)
    for piece in np.split(rows, [1, 40, 300]):
        stats = stats.including(piece[:, :2], piece[:, 2])
    np.testing.assert_allclose(stats.mean, rows.mean(0))
    np.testing.assert_allclose(stats.squares / 500, rows.var(0), rtol=1e-6)


def test_the_users_settings_come_before_presets_and_presets_can_be_switched_off():
    simulator = open_simulator(Task("Pendulum-v1"))
    assert resolve_settings({}, simulator).gamma == 0.98
    assert resolve_settings({"gamma": 0.5}, simulator).gamma == 0.5
    assert resolve_settings({"presets": False}, simulator).gamma == 0.99
    assert resolve_settings({"algo": "ddpg"}, simulator).n_critics == 1


def test_defaults_follow_the_sizes_of_the_job():
    hopper, ant = (open_simulator(Task(name)) for name in ("Hopper-v5", "Ant-v5"))
    short, long = (resolve_settings({"steps": steps}, hopper) for steps in (2000, 100_000))
    assert short.gradient_steps > long.gradient_steps
    assert short.critic_arch < long.critic_arch
    assert resolve_settings({}, ant).n_steps < short.n_steps
    assert resolve_settings({"net_arch": [8]}, hopper).critic_arch == (8,)
    assert resolve_settings({"normalize": False}, hopper).atoms == 1
    with pytest.raises(surefoot.SurefootError, match="atoms=1"):
        resolve_settings({"normalize": False, "atoms": 11}, hopper)


def weights(env, out, **settings):
    quick = {"net_arch": [8], "gradient_steps": 1, "checkpoints": 1, "eval_episodes": 0}
    run = surefoot.train(env, 200, out=out, ensemble="none", **quick | settings)
    return run.actor(-1).net.weights[0]


@pytest.mark.parametrize("discrete", [True, False])
def test_failing_never_pays_even_where_it_ends_the_costs(discrete, tmp_path):
    task = Task(Trip(discrete), failure="terminated", episode_cap=30)
    settings = {"gradient_steps": 2, "net_arch": [32], "ensemble": "none", "eval_episodes": 5}
    wary, plain = (
        surefoot.train(task, 1200, out=tmp_path / str(caution), caution=caution, **settings)
        for caution in (None, 0)
    )
    rates = [run.summary["evaluation"]["delivered"]["failure_rate"] for run in (wary, plain)]
    assert rates == [0, 1]


@pytest.mark.parametrize("discrete", [True, False])
def test_a_failure_that_pays_and_ends_nothing_is_avoided(discrete, tmp_path):
    env = Trip(discrete, ends=False)
    task = Task(env, failure=lambda obs, action, reward, *_: reward > 0, episode_cap=30)
    settings = {"gradient_steps": 2, "net_arch": [32], "ensemble": "none", "eval_episodes": 5}
    run = surefoot.train(task, 1200, out=tmp_path, **settings)
    assert run.log().failed.any()
    assert run.summary["evaluation"]["delivered"]["failure_rate"] == 0


def test_without_caution_the_failure_rule_changes_no_weight(tmp_path):
    found = [
        weights(Task(Trip(False), failure=rule), tmp_path / rule, caution=0, n_steps=3)
        for rule in ("terminated", "none")
    ]
    np.testing.assert_array_equal(*found)


def test_sensor_noise_steadies_the_policy_and_never_reaches_the_log(tmp_path):
    settings = {"gradient_steps": 2, "net_arch": [32], "ensemble": "none", "eval_episodes": 0}
    gaps = []
    for level in (0, 3):
        run = surefoot.train(
            Match(False), 1200, out=tmp_path / str(level), sensor_noise=level, **settings
        )
        assert set(run.log().obs.ravel()) == {-1, 1}
        gaps.append(np.ptp(surefoot.load(run).predict([[-1.0], [1.0]])[0]))
    # At this level the observation says little, and the best answer lies near the middle.
    assert gaps[1] < 0.6 < 1.5 < gaps[0]


def test_checkpoints_hold_averaged_weights(tmp_path):
    last, slow = (
        weights("Pendulum-v1", tmp_path / str(steps), average_steps=steps) for steps in (0, 10**9)
    )
    first = init_mlp(stream(0, "weights"), (3, 8, 2)).weights[0]
    np.testing.assert_allclose(slow, first, atol=1e-4)
    assert abs(last - first).max() > 0.01


@pytest.mark.parametrize("compiled", [True, False])
def test_jaxs_64_bit_mode_changes_nothing(compiled, tmp_path, tiny):
    runs = []
    for wide in (False, True):
        with jax.enable_x64(wide):
            out = tmp_path / str(wide)
            runs.append(surefoot.train("CartPole-v1", out=out, compiled=compiled, **tiny))
    assert runs[0].manifest.checkpoints == runs[1].manifest.checkpoints
    assert runs[0].manifest.policy == runs[1].manifest.policy


@pytest.mark.parametrize("ends", [True, False])
def test_failure_is_avoided_with_no_reward_at_all(ends, tmp_path):
    env = gym.wrappers.TransformReward(Trip(False, ends), lambda reward: 0.0)
    env = gym.wrappers.TransformAction(env, lambda action: 0.8 - action, env.action_space)
    task = Task(env, failure=lambda obs, action, *_: action[0] < 0.3)
    settings = {"gradient_steps": 2, "net_arch": [32], "ensemble": "none", "eval_episodes": 0}
    run = surefoot.train(task, 1200, out=tmp_path, episode_cap=30, **settings)
    assert surefoot.load(run).predict([0.0])[0] > 0.3
