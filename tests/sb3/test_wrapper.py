"""`ChooseStarts`, against real Gymnasium environments and SB3's models."""

import gymnasium as gym
import numpy as np
import pytest
import sb3_probes as probes
import torch
from sb3_probes import small
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from surefoot import Run, StateSpace, SurefootError
from surefoot.core.networks import lowest_q
from surefoot.core.records import Origin
from surefoot.sb3 import ChooseStarts, Recorder

START = np.array([1.5, -0.5, 0.1, 0.25])


def test_frame_stacks_see_the_chosen_start():
    stacked = gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 2)
    obs, _ = ChooseStarts(stacked, starts=lambda context: START).reset(seed=0)
    np.testing.assert_allclose(obs, [START, START], rtol=1e-6)


def test_automatic_resets_are_chosen_with_the_last_step_known():
    outcomes = []

    def selector(context):
        outcomes.append([episode.failed for episode in context.history.episodes])
        return [2.39, 1.0, 0.0, 0.0]  # off the track at the first step

    env = make_vec_env("CartPole-v1", wrapper_class=lambda env: ChooseStarts(env, starts=selector))
    env.reset()
    for _ in range(2):
        obs, _, done, _ = env.step(np.array([1]))
        assert done[0]
        assert obs[0, 0] == np.float32(2.39)
    assert outcomes == [[], [True], [True, True]]


def test_cuts_reach_the_learner_as_timeouts():
    model = small("SAC", ChooseStarts(gym.make("Pendulum-v1"), starts="uniform", episode_cut=5))
    buffer = model.learn(16).replay_buffer
    assert list(np.flatnonzero(buffer.dones)) == list(np.flatnonzero(buffer.timeouts)) == [4, 9, 14]


def test_starts_follow_the_seed_and_unseeded_environments_differ():
    def first(starts, seed):
        return tuple(ChooseStarts(gym.make("Pendulum-v1"), **starts).reset(seed=seed)[0])

    wide, own = {"starts": "uniform"}, {"starts": "uniform", "own_share": 1.0}
    assert first(wide, 1) == first(wide, 1) != first(wide, 2)
    assert first(wide, None) != first(wide, None)
    assert first(own, None) != first(own, None)
    assert first(own, 3) == tuple(gym.make("Pendulum-v1").reset(seed=3)[0])


def test_own_resets_return_after_training(tmp_path):
    env = ChooseStarts(gym.make("CartPole-v1"), starts="uniform")
    small("PPO", env).learn(64, callback=(callback := Recorder(tmp_path)))
    log = callback.run.log()
    assert np.abs(log.obs[log.origin == Origin.CHOSEN]).max() > 0.5
    assert max(np.abs(env.reset()[0]).max() for _ in range(20)) <= 0.05


def test_mujoco_divergence_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its warning to a file
    env = ChooseStarts(gym.make("InvertedPendulum-v5"), starts=lambda context: [0, 0, 1e12, 0])
    env.reset(seed=0)
    assert env.step(np.zeros(1, np.float32))[1:3] == (0.0, True)


def test_snapshots_are_restored_where_there_is_no_box(tmp_path):
    env = ChooseStarts(gym.make("Hopper-v5"), starts="uniform", episode_cut=4)
    small("PPO", env).learn(32, callback=(callback := Recorder(tmp_path)))
    log = callback.run.log()
    chosen = np.flatnonzero(log.origin == Origin.CHOSEN)
    assert len(chosen) == 7
    assert all((log.state[:row] == log.state[row]).all(axis=1).any() for row in chosen)


@pytest.mark.parametrize("algo", ["PPO", "DQN", "DDPG", "SAC"])
def test_selectors_see_the_values_of_the_model_as_it_stands(tmp_path, algo):
    obs, seen = np.random.default_rng(0).normal(size=(9, 2)).astype(np.float32), []

    def selector(context):
        if context.history.steps == 6:  # in the first rollout, before any update
            seen.append((context.agent(), context.gamma, context.progress))

    name = "MountainCar-v0" if algo == "DQN" else "MountainCarContinuous-v0"
    wrapper = {"starts": selector, "episode_cut": 6}
    env = make_vec_env(name, wrapper_class=ChooseStarts, wrapper_kwargs=wrapper)
    env = VecNormalize(env, training=False)
    env.obs_rms.mean += 0.5
    model = probes.shake(small(algo, env, gamma=0.9, learning_rate=0.0))
    model.learn(16, callback=Recorder(tmp_path))
    ((agent, gamma, progress),) = seen
    assert (gamma, progress) == (0.9, 6 / 16)
    x, theirs = agent.normaliser(obs), torch.as_tensor(env.normalize_obs(obs))
    ours = agent.net(x)
    with torch.no_grad():
        if algo in ("PPO", "DQN"):
            expected = (model.policy.predict_values if algo == "PPO" else model.q_net)(theirs)
        else:
            action = model.policy(theirs, deterministic=True)
            expected = torch.cat(model.critic(theirs, action), dim=1).min(dim=1).values
            if algo == "SAC":
                deviation = model.actor.get_action_dist_params(theirs)[1]
                np.testing.assert_allclose(ours[:, 1:].clip(-20, 2), deviation, atol=1e-5)
            ours = lowest_q(agent.critics, x, np.tanh(ours[:, :1]))
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_mistakes_are_named():
    with pytest.raises(SurefootError, match="wrapper_class=ChooseStarts"):
        ChooseStarts(make_vec_env("CartPole-v1"))
    with pytest.raises(SurefootError, match="Did you mean 'own_share'"):
        ChooseStarts(gym.make("CartPole-v1"), ownshare=0.5)
    with pytest.raises(SurefootError, match="Recorder"):
        small("PPO", ChooseStarts(gym.make("CartPole-v1"), starts="condition")).learn(200)
    idle = StateSpace(
        lambda env: env.state, lambda env, _: np.float32(env.state), -(START**2), START**2
    )
    with pytest.raises(SurefootError, match="`set`"):
        ChooseStarts(gym.make("CartPole-v1"), state_space=idle)


def test_another_selectors_setting_is_refused():
    with pytest.raises(ValueError, match="`grid_points` needs starts='grid-gp'"):
        ChooseStarts(gym.make("CartPole-v1"), starts="uniform", grid_points=3)


def test_perturbations_reach_sb3_and_end_with_its_training(tmp_path):
    inner = gym.make("Pendulum-v1")
    env = ChooseStarts(inner, starts="env", perturb=["delay:1", "physics:0.3", "gaussian:0.1"])
    obs, _ = env.reset(seed=0)
    assert 0 < abs(obs - inner.unwrapped._get_obs()).max() < 0.5
    assert inner.unwrapped.m != 1
    for torque in (0.5, -1.5):
        env.step(np.array([torque], "f"))
    assert inner.unwrapped.last_u == 0.5

    model = small("SAC", env).learn(24, callback=Recorder(tmp_path))
    log = Run(tmp_path).log()
    np.testing.assert_allclose(log.obs, model.replay_buffer.observations[:24, 0])
    np.testing.assert_allclose(log.action, model.replay_buffer.actions[:24, 0], atol=1e-6)
    assert inner.unwrapped.m == 1
    np.testing.assert_array_equal(env.reset()[0], inner.unwrapped._get_obs())
