"""Environments as users really bring them: altered, wrapped, or not quite to Gymnasium's rules."""

import gymnasium as gym
import numpy as np
import pytest
from drift import SPACE, Drift

import surefoot
from surefoot import SurefootError, Task
from surefoot.core.records import Origin
from surefoot.envs.identity.parameters import alterations
from surefoot.envs.task import open_simulator

QUICK = {"steps": 300, "ensemble": "none", "eval_episodes": 0, "checkpoints": 2}


@pytest.mark.parametrize(
    "name",
    ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCarContinuous-v0", "Hopper-v5", "Ant-v5"],
)
def test_use_alone_alters_nothing(name):
    env = gym.make(name)
    env.reset(seed=0)
    while not any(env.step(env.action_space.sample())[2:4]):
        pass
    assert alterations(env.unwrapped) == {}


def test_changed_parameters_are_found():
    acrobot, hopper = gym.make("Acrobot-v1").unwrapped, gym.make("Hopper-v5").unwrapped
    acrobot.LINK_MASS_1 = 2.0
    hopper.model.body_mass[1] *= 2
    assert alterations(acrobot) == {"LINK_MASS_1": 2.0}
    assert list(alterations(hopper)) == ["model"]


def test_a_shortened_track_gets_no_start_beyond_its_ends(tmp_path):
    env = gym.make("CartPole-v1")
    env.unwrapped.x_threshold = 0.5
    log = surefoot.train(env, out=tmp_path, starts="uniform", **QUICK).log()
    starts = log.state[log.origin == Origin.CHOSEN]
    assert len(starts)
    assert np.abs(starts[:, 0]).max() < 0.5


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_a_wrapper_that_picks_its_own_starts_keeps_them(tmp_path, jitter):
    rng = np.random.default_rng(0)

    class OffCentre(gym.Wrapper):
        def reset(self, **options):
            _, info = super().reset(**options)
            self.unwrapped.state = np.array([1.0, 0, 0, jitter * rng.random()])
            return np.float32(self.unwrapped.state), info

    run = surefoot.train(OffCentre(gym.make("CartPole-v1")), out=tmp_path, **QUICK)
    log = run.log()
    assert (log.obs[log.origin != Origin.FOLLOWS, 0] == 1).all()
    assert any("overwrites" in note for note in run.manifest.notes)


def test_a_wrapper_may_declare_the_rule_and_the_state_space():
    env = gym.Wrapper(gym.make("Pendulum-v1"))
    env.failure_rule, env.state_space = "terminated", SPACE
    simulator = open_simulator(Task(env))
    assert simulator.failure is not None
    assert simulator.state_space is SPACE


class Unseeded(Drift):
    def reset(self):
        return super().reset()


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Unseeded, {}, "takes no seed"),
        (gym.Env, {}, "no `observation_space`"),
        (lambda mass: Drift(), {}, "missing a required argument: 'mass'"),
        (lambda: gym.wrappers.NormalizeObservation(Drift()), {}, "statistics"),
        (lambda: Task(Drift, episode_cap=-1), {}, "`episode_cap` cannot be -1"),
        (Drift, {"failure": lambda obs, *_: np.abs(obs) > 1}, "returned 2 values"),
    ],
)
def test_a_mistake_is_named(env, settings, message, tmp_path):
    with pytest.raises(SurefootError, match=message):
        surefoot.train(env, out=tmp_path, **settings, **QUICK)


def test_numpys_values_serve_as_settings(tmp_path):
    task = Task("CartPole-v1", episode_cap=np.int64(9))
    given = {"net_arch": np.array([64, 64]), "presets": np.True_}
    run = surefoot.train(task, out=tmp_path, **given, **QUICK)
    assert surefoot.Run(run.path).manifest.task.episode_cap == 9


def test_parameters_that_a_wrapper_redraws_do_not_make_another_task(tmp_path):
    class Randomised(gym.Wrapper):
        def reset(self, **options):
            result = super().reset(**options)
            self.unwrapped.length = self.np_random.uniform(0.4, 0.6)
            return result

    env = Randomised(gym.make("CartPole-v1"))
    surefoot.train(env, out=tmp_path, **QUICK)
    assert surefoot.train(env, 400, out=tmp_path, resume=True).rows == 400


def test_a_variant_is_told_by_value():
    def variant(**arguments):
        return open_simulator(Task(gym.make("Pendulum-v1", **arguments))).variant

    assert variant(g=2) == variant(g=np.float32(2), render_mode="rgb_array") != variant(g=3)
