"""Making a stored run's simulator again, from a record that holds no code."""

import sys
from dataclasses import replace

import gymnasium as gym
import pytest
from drift import SPACE, Drift

import surefoot
from surefoot import SurefootError
from surefoot.envs.identity.reopening import reopen_simulator
from surefoot.envs.task import Task, open_simulator
from surefoot.runs.manifest import Manifest


def stored(task, **changes):
    first = open_simulator(task)
    record = replace(first.record, **changes)
    manifest = Manifest(source="test", task=record, spaces=first.spaces, settings={})
    manifest.set_variant(list(first.variant))
    return manifest


def reopened(task, given=None):
    return reopen_simulator(stored(task), given)


@pytest.mark.parametrize("env", [Drift(), Drift, "drift:Drift", gym.make("CartPole-v1")])
def test_only_a_registered_id_is_made_unasked(env):
    with pytest.raises(SurefootError, match="--env"):
        reopened(Task(env))
    task = Task(env, failure="terminated", episode_cap=7)
    assert reopened(task, Task(env)).record == open_simulator(task).record


@pytest.mark.parametrize("name", ["planted:make", "planted:CartPole-v1"])
def test_a_name_in_the_record_is_never_imported(name, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("make = None")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SurefootError, match="stores no code"):
        reopen_simulator(stored(Task("CartPole-v1"), name=name))
    assert "planted" not in sys.modules


@pytest.mark.parametrize("space", ["none", SPACE])
def test_the_built_in_state_space_returns_only_when_asked_for(space):
    task = Task("CartPole-v1", state_space=space)
    assert reopened(task).state_space is None
    assert reopened(task, Task(None, state_space="built-in")).state_space.has_box


def test_the_built_in_rule_never_replaces_the_users():
    assert reopened(Task("CartPole-v1", failure="none")).failure is None
    with pytest.raises(SurefootError, match="failure rule of your own"):
        reopened(Task("CartPole-v1", failure=lambda *step: False))


def test_another_environment_is_refused():
    with pytest.raises(SurefootError, match="spaces"):
        reopened(Task("CartPole-v1"), Task(Drift))


def test_a_cap_beyond_an_inner_time_limit_is_refused():
    assert open_simulator(Task("CartPole-v1", episode_cap=9000)).record.episode_cap == 9000
    with pytest.raises(SurefootError, match="max_episode_steps=9000"):
        open_simulator(Task(gym.make("CartPole-v1"), episode_cap=9000))


def test_another_variant_may_be_measured_but_never_passes_for_the_runs(pole_copy):
    heavy = gym.make("CartPole-v1")
    heavy.unwrapped.gravity = 20.0
    with pytest.raises(SurefootError, match="in gravity"):
        surefoot.build_ensemble(pole_copy, env=heavy)
    assert "in gravity" in surefoot.evaluate(pole_copy, env=heavy, episodes=2)["env_differs"]
    assert "evaluations" not in surefoot.Run(pole_copy.path).manifest.results
    assert not surefoot.evaluate(pole_copy, env=gym.make("CartPole-v1"), episodes=2)["env_differs"]
