"""The recorder, against real SB3 training."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import sb3_probes as probes
import torch
from sb3_probes import small
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

import surefoot
from surefoot import SurefootError
from surefoot.core.records import Origin
from surefoot.sb3 import ChooseStarts, Recorder, recorder

OBS = np.random.default_rng(0).normal(0, 2, (200, 4)).astype(np.float32)


def workers(*arguments, **keywords):
    options = {"start_method": "forkserver"}
    return make_vec_env(*arguments, vec_env_cls=SubprocVecEnv, vec_env_kwargs=options, **keywords)


@pytest.mark.parametrize("algo", ["PPO", "SAC"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_log_is_raw_and_split_by_episode_under_vecnormalize(tmp_path, algo, wrapped):
    wrapper = (lambda env: ChooseStarts(env, failure=probes.broke)) if wrapped else None
    env = make_vec_env(probes.Counter, 3, seed=0, wrapper_class=wrapper)
    callback = Recorder(tmp_path, failure=None if wrapped else probes.broke, checkpoints=4)
    small(algo, VecNormalize(env, clip_obs=2.0)).learn(192, callback=callback)
    run = callback.run
    probes.assert_is_counter_log(log := run.log())
    assert run.ledger == {"training": 192}
    assert [entry.step for entry in run.manifest.checkpoints] == [48, 96, 144, 192]
    assert (log.origin == Origin.RESUMES).any()
    checks = 3 * wrapped  # each wrapper looks at its sensors once
    assert run.manifest.resets == np.sum(log.obs[:, 0] == 0) + checks
    assert (run.manifest.task.registered, run.manifest.task.failure) == (False, "custom")


def test_workers_log_what_one_process_does(tmp_path):
    settings = {"seed": 0, "env_kwargs": {"max_episode_steps": 15}}
    for name, make in {"dummy": make_vec_env, "workers": workers}.items():
        env = make("CartPole-v1", 2, **settings)
        small("PPO", VecNormalize(env)).learn(128, callback=Recorder(tmp_path / name))
        env.close()
    one, two = (surefoot.Run(tmp_path / name) for name in ("dummy", "workers"))
    assert one.manifest.log == two.manifest.log
    assert one.manifest.task == two.manifest.task
    task = two.manifest.task
    assert (task.name, task.registered, task.episode_cap) == ("CartPole-v1", True, 15)
    np.testing.assert_array_equal(two.log().failed, two.log().terminated)
    assert two.log().failed.any()


def test_workers_choose_starts_from_the_model(tmp_path):
    wrapper = {"wrapper_class": ChooseStarts, "wrapper_kwargs": {"starts": "condition"}}
    env = workers("CartPole-v1", 2, seed=0, **wrapper)
    small("DQN", VecNormalize(env)).learn(240, callback=(callback := Recorder(tmp_path)))
    env.close()
    log = callback.run.log()
    probes.assert_episodes_are_consecutive(log)
    assert list(log.origin).count(Origin.OWN) == 2  # the resets that precede any callback
    assert (log.score[log.origin == Origin.CHOSEN] > 0).sum() > 4
    np.testing.assert_allclose(log.state, log.obs, atol=1e-6)
    assert callback.run.manifest.task.registered


def test_recording_changes_neither_training_nor_log(tmp_path, monkeypatch):
    def train(callback, **wrapper):
        env = make_vec_env("CartPole-v1", 2, seed=1, **wrapper)
        return small("PPO", env).learn(160, callback=callback).policy.parameters_to_vector()

    plain = train(None)
    np.testing.assert_array_equal(train(first := Recorder(tmp_path / "a", checkpoints=2)), plain)
    monkeypatch.setattr(recorder, "COMMIT_SECONDS", 0.0)
    second = Recorder(tmp_path / "b", checkpoints=2)
    wrapped = train(second, wrapper_class=lambda env: ChooseStarts(env, starts="env"))
    np.testing.assert_array_equal(wrapped, plain)
    for ours, theirs in zip(first.run.log()[:-1], second.run.log()[:-1], strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_each_checkpoint_keeps_its_own_statistics(tmp_path):
    env, expected = VecNormalize(make_vec_env("Pendulum-v1", 2, seed=0), clip_obs=3.0), []

    class Witness(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_start(self):
            expected.append(
                self.model.predict(env.normalize_obs(OBS[:, :3]), deterministic=True)[0]
            )

        _on_training_end = _on_rollout_start

    probes.shake(small("PPO", env)).learn(96, callback=[Recorder(tmp_path), Witness()])
    assert len(surefoot.Run(tmp_path).manifest.checkpoints) == 3  # one for each update
    for index, actions in enumerate(expected[1:]):
        ours, _ = surefoot.load(tmp_path, index).predict(OBS[:, :3])
        np.testing.assert_allclose(ours, actions, atol=1e-5)


def test_termination_is_not_assumed_to_be_failure(tmp_path):
    env = ChooseStarts(gym.make("MountainCarContinuous-v0"), starts=lambda context: [0.44, 0.07])
    small("TD3", env).learn(16, callback=(callback := Recorder(tmp_path)))
    assert callback.run.log().terminated.all()
    assert not callback.run.log().failed.any()


@pytest.mark.parametrize(
    ("make", "registered"),
    [
        (lambda: "Pendulum-v1", True),
        (lambda: ChooseStarts(gym.make("Pendulum-v1", max_episode_steps=900)), True),
        (lambda: gym.make("Pendulum-v1", g=3.0), False),
        (lambda: gym.wrappers.ClipReward(gym.make("Pendulum-v1"), -1, 0), False),
    ],
)
def test_only_the_unchanged_environment_counts_as_registered(tmp_path, make, registered):
    small("A2C", make()).learn(16, callback=(callback := Recorder(tmp_path)))
    assert callback.run.manifest.task.registered == registered


def test_three_lines_give_a_run_that_other_commands_take(tmp_path):
    env = ChooseStarts(gym.make("CartPole-v1", max_episode_steps=700))
    small("DQN", env).learn(600, callback=Recorder(tmp_path, checkpoints=5))
    run = surefoot.build_ensemble(tmp_path, critic_updates=200, switch_margin=0.1)
    assert run.ledger["training"] == 600
    assert run.ledger["validation"] > 0
    assert surefoot.evaluate(run, episodes=2, policy="ensemble")["episode_cap"] == 700


def test_further_learning_continues_the_run_and_earlier_steps_count(tmp_path):
    model, callback = small("SAC", probes.Counter()), Recorder(tmp_path, failure=probes.broke)
    model.learn(16)
    for _ in range(2):
        model.learn(40, callback=callback, reset_num_timesteps=False)
    assert (callback.run.rows, callback.run.steps) == (80, 96)
    assert callback.run.manifest.checkpoints[-1].step == 80
    probes.assert_episodes_are_consecutive(callback.run.log())
    with pytest.raises(SurefootError, match="already holds a run"):
        Recorder(tmp_path)


def test_interrupted_training_leaves_a_run(tmp_path):
    def interrupt(variables, _):
        if variables["self"].num_timesteps == 30:
            assert surefoot.load(tmp_path).predict(OBS)[0].shape == (200,)
            raise KeyboardInterrupt
        return True

    model = small("DQN", "CartPole-v1")
    with pytest.raises(KeyboardInterrupt), Recorder(tmp_path) as callback:
        model.learn(10_000, callback=[callback, ConvertCallback(interrupt)])
    assert (callback.run.rows, callback.run.manifest.status) == (30, "trained")


def test_what_cannot_be_recorded_is_refused_before_training(tmp_path):
    def refused(model, message, **settings):
        with pytest.raises(SurefootError, match=message):
            model.learn(32, callback=Recorder(tmp_path / "run", **settings))
        assert model.num_timesteps == 0
        assert not (tmp_path / "run").exists()

    refused(small("PPO", VecFrameStack(make_vec_env("CartPole-v1"), 2)), "VecFrameStack")
    inner = ChooseStarts(gym.make("CartPole-v1"))
    refused(small("PPO", gym.wrappers.NormalizeObservation(inner)), "NormalizeObservation lies")
    refused(small("PPO", inner), "declare the task there", failure="terminated")
    refused(small("PPO", "CartPole-v1", policy_kwargs={"activation_fn": torch.nn.PReLU}), "PReLU")
    swapped = probes.shake(small("PPO", "Pendulum-v1"))
    swapped.policy.mlp_extractor.policy_net[1] = torch.nn.ReLU()
    refused(swapped, "does not act as")


@pytest.mark.parametrize("vector", [DummyVecEnv, SubprocVecEnv])
def test_an_altered_instance_is_not_taken_for_the_registered_environment(tmp_path, vector):
    def heavy():
        import gymnasium

        env = gymnasium.make("CartPole-v1")
        env.unwrapped.gravity = 20.0
        return env

    with closing(vector([heavy])) as env:
        small("PPO", env).learn(16, callback=Recorder(tmp_path))
    assert not surefoot.Run(tmp_path).manifest.task.registered
    assert surefoot.evaluate(tmp_path, env=heavy, episodes=1)["env_differs"] is None


def test_a_wrapper_s_ending_is_no_failure_in_any_environment(tmp_path):
    class Arrives(gym.Wrapper):
        def step(self, action):
            obs, reward, fell, *rest = self.env.step(action)
            return obs, reward, fell or obs[2] > 0.1, *rest

    env = make_vec_env("CartPole-v1", 2, seed=0, wrapper_class=Arrives)
    small("PPO", env).learn(192, callback=(callback := Recorder(tmp_path)))
    log = callback.run.log()
    np.testing.assert_array_equal(log.failed, log.next_obs[:, 2] < -np.radians(12))
    assert 0 < log.failed.sum() < log.terminated.sum()


def test_further_learning_keeps_the_delivered_policy_and_its_risk(tmp_path):
    model, callback = small("DQN", "CartPole-v1"), Recorder(tmp_path, checkpoints=1)
    model.learn(200, callback=callback)
    surefoot.build_ensemble(tmp_path, method="none", calibration_steps=200)
    before = surefoot.load(tmp_path).decide(OBS / 20)
    probes.shake(model).learn(16, callback=callback, reset_num_timesteps=False)
    after = surefoot.load(tmp_path).decide(OBS / 20)
    np.testing.assert_array_equal([after.action, after.risk], [before.action, before.risk])
