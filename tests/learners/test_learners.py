import gymnasium as gym
import jax
import numpy as np
import pytest
import torch
from probes import Constant, Match
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution

import surefoot
from surefoot.core.networks import identity_normaliser, lowest_q
from surefoot.core.options import part
from surefoot.core.protocols import Batch
from surefoot.core.settings import LearnerSettings
from surefoot.envs.task import Task, open_simulator
from surefoot.learners.choose import make_learner
from surefoot.learners.replay import Replay, Scales, pack
from surefoot.learners.sac import squashed_sample
from surefoot.training.moments import Moments
from surefoot.training.presets import resolve_settings

ALGOS = ["dqn", "ddpg", "td3", "sac"]
PLAIN = Scales(identity_normaliser(1), np.float32(1))


def learned_value(algo, terminates):
    """The value that a learner reaches on the `Constant` probe, at a discount of one half."""
    env = Constant(gym.spaces.Discrete(2) if algo == "dqn" else gym.spaces.Box(-1, 1), terminates)
    simulator = open_simulator(Task(env))
    settings = resolve_settings({"algo": algo, "ent_coef": 0.0, "net_arch": [16]}, simulator)
    learner = make_learner(part(settings, LearnerSettings), simulator.spaces)
    rng, zeros, ones = np.random.default_rng(0), np.zeros((32, 1), np.float32), np.ones(32)
    ring = pack(
        zeros, simulator.spaces.random_actions(32, rng), ones, zeros, ones * terminates, ones
    )
    batch = Replay(1, 1, 0.5, 3).sample(jax.numpy.asarray(ring), np.arange(32), 32, PLAIN)
    noise = rng.standard_normal((1500, 32, learner.noise_width), np.float32)
    state, _ = jax.lax.scan(lambda s, n: learner.update(s, batch, n), learner.init(rng), noise)
    agent = learner.agent(state, PLAIN.normaliser)
    return agent.net(zeros) if algo == "dqn" else lowest_q(agent.critics, zeros, batch.action)


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize(("terminates", "value"), [(True, 1.0), (False, 2.0)])
def test_time_limits_bootstrap_and_termination_does_not(algo, terminates, value):
    np.testing.assert_allclose(learned_value(algo, terminates), value, atol=0.1)


@pytest.mark.parametrize("algo", ALGOS)
def test_learns_the_action_that_each_observation_calls_for(algo, tmp_path):
    env = Match(discrete=algo == "dqn")
    settings = {"algo": algo, "gradient_steps": 2, "net_arch": [32], "learning_starts": 300}
    run = surefoot.train(env, 1200, out=tmp_path, ensemble="none", eval_episodes=0, **settings)
    obs = np.array([[-1.0], [1.0]])
    actions, _ = surefoot.load(run).predict(obs)
    np.testing.assert_allclose(actions.ravel(), env.wanted(obs).ravel(), atol=0.35)


@pytest.mark.parametrize("n_steps", [1, 2, 5])
def test_n_step_sums_stop_at_episode_ends_and_at_the_newest_row(n_steps):
    rng, gamma, taken, size = np.random.default_rng(n_steps), 0.9, 45, 32
    reward, ended = rng.normal(size=taken), rng.random(taken) < 0.2
    terminated = ended & (rng.random(taken) < 0.5)
    step = np.arange(taken, dtype=np.float32)[:, None]
    ring = np.zeros((size, 6), np.float32)
    ring[np.arange(taken) % size] = pack(step, step, reward, step + 1, terminated, ended)
    firsts = np.arange(taken - size, taken)
    batch: Batch = Replay(1, 1, gamma, n_steps).sample(
        jax.numpy.asarray(ring), firsts, taken, PLAIN
    )
    for row, first in enumerate(firsts):
        last = first
        while last - first + 1 < n_steps and not ended[last] and last + 1 < taken:
            last += 1
        total = sum(gamma ** (t - first) * reward[t] for t in range(first, last + 1))
        discount = 0 if terminated[last] else gamma ** (last - first + 1)
        found = batch.reward[row], batch.discount[row], batch.next_x[row, 0]
        np.testing.assert_allclose(found, (total, discount, last + 1), atol=1e-5)


def test_sacs_density_is_sb3s():
    out, noise = np.split(np.random.default_rng(0).normal(0, 0.5, (50, 9)).astype("f"), [6], 1)
    action, log_density = squashed_sample(out, noise)
    theirs = SquashedDiagGaussianDistribution(3).proba_distribution(*torch.tensor(out).chunk(2, 1))
    expected = theirs.log_prob(torch.tensor(np.asarray(action)))
    np.testing.assert_allclose(log_density, expected, atol=1e-3)


def test_running_moments_equal_those_of_all_the_data():
    rows = np.random.default_rng(0).normal([1e4, -3, 0], [1e-2, 50, 1], (500, 3))
    moments = Moments.empty(2)
    for piece in np.split(rows, [1, 40, 300]):
        moments = moments.including(piece[:, :2], piece[:, 2])
    np.testing.assert_allclose(moments.mean, rows.mean(0))
    np.testing.assert_allclose(moments.squares / 500, rows.var(0), rtol=1e-6)


def test_the_users_settings_come_before_presets_and_presets_can_be_switched_off():
    simulator = open_simulator(Task("Pendulum-v1"))
    assert resolve_settings({}, simulator).gamma == 0.98
    assert resolve_settings({"gamma": 0.5}, simulator).gamma == 0.5
    assert resolve_settings({"presets": False}, simulator).gamma == 0.99
    assert resolve_settings({"algo": "ddpg"}, simulator).n_critics == 1
