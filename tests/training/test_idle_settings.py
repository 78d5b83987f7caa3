"""A setting that nothing would read is refused."""

import gymnasium as gym
import pytest

import surefoot
from surefoot import SurefootError, Task
from surefoot.envs.task import open_simulator
from surefoot.experiments.planning import plan
from surefoot.training.opening import idle_settings
from surefoot.training.presets import resolve_settings


@pytest.mark.parametrize(
    ("env", "settings", "need"),
    [
        ("CartPole-v1", {"ent_coef": 0.2}, "algo='sac'"),
        ("CartPole-v1", {"critic_arch": [8]}, "algo='ddpg' or"),
        ("Pendulum-v1", {"action_noise": 0.3}, "algo='ddpg' or 'td3'"),
        ("Pendulum-v1", {"exploration_fraction": 0.1}, "algo='dqn'"),
        ("Pendulum-v1", {"caution": 2}, "a `failure` rule"),
        ("Pendulum-v1", {"grid_points": 4}, "starts='grid-gp'"),
        ("Pendulum-v1", {"push_size": 1, "starts": "uniform"}, "starts='auto'"),
        ("Pendulum-v1", {"ensemble_size": 8}, "a `selection`"),
    ],
)
def test_train_refuses_it_before_writing(env, settings, need, tmp_path):
    with pytest.raises(SurefootError, match=f"`{next(iter(settings))}` needs {need}"):
        surefoot.train(env, 300, out=tmp_path, **settings)
    assert not any(tmp_path.iterdir())


def test_a_rebuild_refuses_it(pole_copy):
    with pytest.raises(SurefootError, match="`ensemble_size` needs"):
        surefoot.build_ensemble(pole_copy, ensemble_size=2)


@pytest.mark.parametrize(
    "env", ["Taxi-v4", "Pendulum-v1", "InvertedPendulum-v5", "Swimmer-v5", "Ant-v5"]
)
def test_no_default_is_idle(env):
    simulator = open_simulator(Task(env))
    discrete = isinstance(simulator.env.action_space, gym.spaces.Discrete)
    for algo in (None,) if discrete else (None, "ddpg", "td3", "sac"):
        for steps in 1000, 100_000:
            settings = resolve_settings({"algo": algo, "steps": steps}, simulator)
            assert idle_settings(settings, simulator) == {}


def test_a_sweep_gives_a_shared_setting_to_those_that_read_it():
    envs = {"CartPole-v1": {}, "Pendulum-v1": {}}
    groups = plan({"envs": envs, "methods": {"default": {}}}, {"ent_coef": 0.2}, quick=False)
    given = [group.trials("default")[0].trainings[0].settings for group in groups.values()]
    assert [settings.get("ent_coef") for settings in given] == [None, 0.2]
