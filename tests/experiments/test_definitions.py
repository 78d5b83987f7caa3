"""Sweep files, and the trials that they stand for."""

import pytest

import surefoot
from surefoot.experiments.definition import read_definition
from surefoot.experiments.planning import jobs_for, plan

FILE = """\
title = "Départ"
steps = 500
gamma = 0.9
quick.steps = 100

[envs.CartPole-v1]
gamma = 0.8
methods.wide.learning_rate = 0.5

[envs.Acrobot-v1]
skip = ["wide"]

[methods.usual]

[methods.wide]
starts = "uniform"
gamma = 0.7
"""


def settings(groups, env, method):
    return groups[env].trials(method)[0].trainings[0].settings


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_inner_layers_override_outer_ones(tmp_path, encoding, newline):
    (tmp_path / "s.toml").write_text(FILE, encoding, newline=newline)
    definition = read_definition(tmp_path / "s.toml")
    groups = plan(definition, {}, quick=False)
    assert definition["title"] == "Départ"
    assert settings(groups, "Acrobot-v1", "usual")["gamma"] == 0.9
    assert settings(groups, "CartPole-v1", "usual")["gamma"] == 0.8
    wide = settings(groups, "CartPole-v1", "wide")
    assert (wide["gamma"], wide["learning_rate"], wide["steps"]) == (0.7, 0.5, 500)
    assert list(groups["Acrobot-v1"].methods) == ["usual"]
    smaller = settings(plan(definition, {"gamma": 0.1}, quick=True), "CartPole-v1", "wide")
    assert (smaller["gamma"], smaller["steps"]) == (0.1, 100)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stesp = 5", "Did you mean 'steps'"),
        ("Steps = 5", "Did you mean 'steps'"),
        ("[methods.a]\nlearning-rate = 1", "methods.a: .*Did you mean 'learning_rate'"),
        ("[measure]\nepisode = 1", "measure: .*Did you mean 'episodes'"),
        ("[methods.a.rebuild]\nvoet = 'critic'", "rebuild: .*Did you mean 'vote'"),
        ("threshold = 5", "measure.threshold"),
        ("[methods.a]\nenvs = ['x']", "top of the file"),
        ("seed = 1", "first_seed"),
        ("seeds = [0, 1]", "`seeds` cannot be"),
        ("seeds = 100_000_000", "`seeds` cannot be"),
        ("steps = -1", "`steps` cannot be -1"),
        ("methods = ['plian']", "Did you mean 'plain'"),
        ("methods = ['gama=0.9']", "Did you mean 'gamma'"),
        ("methods.a = 3", "table"),
        ("envs = [3]", "list of names"),
        ("measure.noise = ['pink']", "KIND:LEVEL"),
        ("extends = '../../x'", "no study"),
        ("seeds = 1\nsteps = 10,000", "line 2.*steps = 10,000"),
        ("", "needs `envs`"),
        ("envs = ['CartPoll-v1']", "Did you mean 'CartPole-v1'"),
        ("envs = ['CartPole-v1']\nbaseline = 'plan'", "Did you mean 'plain'"),
        ("envs.CartPole-v1.skip = ['defualt']", "Did you mean 'default'"),
        ("envs = ['CartPole-v1']\nmeasure.steps_to_threshold = true", "measure.threshold"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(surefoot.SurefootError, match=message):
        surefoot.sweep(tmp_path / "s.toml", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_utf16_is_named_as_the_cause(tmp_path):
    (tmp_path / "s.toml").write_text(FILE, "utf-16")
    with pytest.raises(surefoot.SurefootError, match="UTF-8"):
        read_definition(tmp_path / "s.toml")


def test_runs_are_named_by_the_settings_that_decide_them():
    methods = {
        "plain": {"ensemble": "none"},
        "spelt-out": {"ensemble": "none", "algo": "dqn", "gamma": "0.99", "critic_updates": 7},
        "other": {"ensemble": "none", "gamma": 0.5},
    }
    definition = {"envs": ["CartPole-v1"], "methods": methods, "seeds": 3, "gamma": 0.99}
    (group,) = plan(read_definition(definition), {}, quick=False).values()
    trials = [trial for method in methods for trial in group.trials(method)]
    assert [job.trainings[0].seed for job in jobs_for(trials, batch=1)] == [0, 0, 1, 1, 2, 2]
    assert [len(job.trainings) for job in jobs_for(trials, batch=2)] == [2, 2, 1, 1]
