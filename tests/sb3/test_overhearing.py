"""Without `ChooseStarts`, the log still holds what each copy did before SB3 reset it."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from sb3_probes import small
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from surefoot import SurefootError
from surefoot.sb3 import Recorder

pytestmark = pytest.mark.filterwarnings("ignore:os.fork")
Forked = partial(SubprocVecEnv, start_method="fork")
vectors = pytest.mark.parametrize("vector", [DummyVecEnv, Forked], ids=["dummy", "workers"])


class Ramp(gym.Env):
    """Observes (age, length) and ends at its length. `reset` overwrites all that `step` gave."""

    observation_space = gym.spaces.Box(0, 99, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, length=3):
        self.obs, self.info = np.array([0, length], np.float32), {}

    def reset(self, *, seed=None, options=None):
        self.obs[0], self.info["ended"] = 0, False
        return self.obs, {}

    def step(self, action):
        self.obs[0] += 1
        ended = self.info["ended"] = bool(self.obs[0] == self.obs[1])
        return self.obs, -0.7 if ended else 0.0, ended, False, self.info


class Judging(Ramp):
    def failure_rule(self, *_):
        return self.obs[0] == self.obs[1]


def spoils_its_arguments(obs, action, reward, next_obs, terminated, info):
    for array in (obs, action, next_obs):
        array[:] = 50
    return terminated


def record(out, vector, make=Ramp, **declared):
    with closing(vector([partial(make, length) for length in (3, 4)])) as env:
        small("PPO", env).learn(32, callback=(recorder := Recorder(out, **declared)))
    return recorder.run.log()


def assert_is_ramp_log(log):
    np.testing.assert_array_equal(log.next_obs, log.obs + np.array([1, 0]))
    np.testing.assert_array_equal(log.failed, log.next_obs[:, 0] == log.next_obs[:, 1])
    assert log.failed.any()
    assert np.abs(log.action).max() <= 1


@vectors
@pytest.mark.parametrize(
    "rule",
    [
        lambda obs, action, reward, next_obs, terminated, info: next_obs[0] == obs[1],
        lambda obs, action, reward, next_obs, terminated, info: info["ended"],
        lambda obs, action, reward, next_obs, terminated, info: reward <= -0.7,
        spoils_its_arguments,
    ],
    ids=["observation", "info", "unrounded reward", "spoils"],
)
def test_a_rule_sees_the_step_as_the_environment_gave_it(tmp_path, vector, rule):
    assert_is_ramp_log(record(tmp_path, vector, failure=rule))


@pytest.mark.parametrize(("vector", "env"), [(DummyVecEnv, None), (Forked, Judging)])
def test_each_copy_applies_its_own_rule_to_its_own_state(tmp_path, vector, env):
    assert_is_ramp_log(record(tmp_path, vector, Judging, env=env))


def test_a_rule_must_give_one_truth_value(tmp_path):
    with (
        pytest.raises(SurefootError, match="one True or False"),
        Recorder(tmp_path, failure=lambda *_: [False, False]) as recorder,
    ):
        small("PPO", DummyVecEnv([Ramp])).learn(32, callback=recorder)


@vectors
def test_sb3_sees_the_steps_that_it_sees_with_no_recorder(tmp_path, vector):
    def train(*recorder):
        seen = []

        def note(variables, _):
            reset_infos = variables["env"].unwrapped.reset_infos
            infos = [{**info, "episode": 0} for info in variables["infos"]]  # it holds a time
            seen.append(
                [*map(variables.get, ("new_obs", "rewards", "dones")), infos, [*reset_infos]]
            )
            return True

        short = {"max_episode_steps": 14}
        env = make_vec_env("CartPole-v1", 2, 0, env_kwargs=short, vec_env_cls=vector)
        with closing(env):
            small("PPO", VecNormalize(env)).learn(128, [*recorder, ConvertCallback(note)])
        return seen

    plain = train()
    assert {info["TimeLimit.truncated"] for step in plain for info in step[3]} == {True, False}
    np.testing.assert_equal(train(Recorder(tmp_path)), plain)


def test_a_callback_still_sets_attributes_of_the_environments(tmp_path):
    env = DummyVecEnv([Ramp])
    setter = ConvertCallback(lambda *_: env.set_attr("level", 2) or True)
    small("PPO", env).learn(16, callback=[Recorder(tmp_path), setter])
    assert vars(env.envs[0])["level"] == 2


def test_evaluating_between_two_trainings_leaves_no_false_row(tmp_path):
    model, recorder = small("PPO", DummyVecEnv([Ramp])), Recorder(tmp_path, failure="terminated")
    model.learn(16, callback=recorder)
    evaluate_policy(model, model.get_env(), 1, warn=False)
    model.learn(16, callback=recorder, reset_num_timesteps=False)
    assert_is_ramp_log(recorder.run.log())


def test_a_known_rule_that_workers_hide_is_reported(tmp_path):
    wrapped = {"wrapper_class": gym.wrappers.TimeAwareObservation, "vec_env_cls": Forked}
    with closing(make_vec_env("CartPole-v1", **wrapped)) as env:
        small("PPO", env).learn(16, callback=(recorder := Recorder(tmp_path)))
    assert "no failures were recorded" in recorder.run.manifest.notes[0]


def test_a_step_on_which_mujoco_diverges_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo leaves a log
    env = DummyVecEnv([lambda: gym.make("Hopper-v5")])

    def blow_up(variables, _):
        if variables["self"].num_timesteps == 2:
            env.envs[0].unwrapped.data.qvel[:] = 1e12
        return True

    small("PPO", env).learn(16, callback=[recorder := Recorder("run"), ConvertCallback(blow_up)])
    assert recorder.run.log().failed[:4].tolist() == [False, False, True, False]


def test_a_vector_that_steps_in_its_own_way_is_refused(tmp_path):
    class Scaled(SubprocVecEnv):
        def step_wait(self):
            obs, rewards, dones, infos = super().step_wait()
            return obs, 2 * rewards, dones, infos

    with pytest.raises(SurefootError, match=r"Scaled resets.*ChooseStarts"):
        record(tmp_path, partial(Scaled, start_method="fork"))
