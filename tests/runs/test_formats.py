"""Runs that released versions stored. Never regenerate one: add a folder for a new format."""

import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import surefoot
from surefoot.core.options import parse, part
from surefoot.core.settings import LearnerSettings, Settings
from surefoot.learners import make_learner
from surefoot.runs.files import read_tensors
from surefoot.runs.migration import as_trained, upgraded_resume

STORED = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=STORED, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    expected = json.loads((request.param / "expected.json").read_text())
    return surefoot.Run(shutil.copytree(request.param / "run", tmp_path / "run")), expected


def test_the_current_format_is_among_them(pole_run):
    assert f"format-{pole_run.manifest.format}" in [folder.name for folder in STORED]


def test_it_opens_whole_and_acts_identically(stored):
    run, expected = stored
    decision = surefoot.load(run).decide(expected["obs"])
    assert decision.action.tolist() == expected["action"]
    assert decision.member.tolist() == expected["member"]
    np.testing.assert_allclose(decision.risk, expected["risk"], atol=1e-4)
    assert run.ledger == expected["ledger"]
    assert run.log().failed.sum() == expected["failures"]
    assert len(run.actors()) == len(run.manifest.checkpoints)


def test_it_can_be_reported_and_trained_on(stored, tmp_path):
    run, _ = stored
    before = run.log().obs
    surefoot.write_report([run.path], out=tmp_path / "page.html")
    assert "CartPole-v1" in (tmp_path / "page.html").read_text("utf-8")
    longer = surefoot.train("CartPole-v1", 800, out=run.path, resume=True)
    assert longer.rows > len(before)
    np.testing.assert_array_equal(longer.log().obs[: len(before)], before)


@pytest.mark.parametrize("algo", ["sac", "td3", "ddpg"])
def test_a_format_1_learner_goes_on_as_it_was_trained(algo, tmp_path):
    folder = Path(__file__).parent / "format-1/learners"
    expected = json.loads((folder / "expected.json").read_text())
    run = surefoot.Run(shutil.copytree(folder / algo, tmp_path / "run"))
    np.testing.assert_allclose(surefoot.load(run).predict(expected["obs"])[0], expected[algo], 1e-5)
    before, weights = run.manifest.settings, run.actor(-1).net.weights[0]
    longer = surefoot.train("Pendulum-v1", 70, out=run.path, resume=True)
    now = longer.manifest.settings
    assert [now[name] for name in ("atoms", "caution", "push_rate", "average_steps")] == [
        1,
        0,
        0,
        0,
    ]
    assert now["policy_delay"] == (2 if algo == "td3" else 1)
    assert all(now[name] == before[name] for name in ("gamma", "tau", "n_steps", "learning_rate"))
    # Ten more steps of Adam move a weight a little, so the learner was not drawn anew.
    assert 0 < abs(longer.actor(-1).net.weights[0] - weights).max() < 0.05


KINDS = Path(__file__).parent / "format-1/kinds"


@pytest.fixture(params=["imported", "endure"])
def kind(request, tmp_path):
    expected = json.loads((KINDS / "expected.json").read_text())
    run = surefoot.Run(shutil.copytree(KINDS / request.param, tmp_path / "run"))
    return run, expected["obs"], expected[request.param]


def test_each_kind_of_format_1_run_acts_identically_and_is_rebuilt(kind):
    run, obs, expected = kind
    decision = surefoot.load(run).decide(obs)
    assert decision.action.tolist() == expected["action"]
    assert decision.member.tolist() == expected["member"]
    assert run.ledger == expected["ledger"]
    rebuilt = surefoot.build_ensemble(run, critic_updates=200)
    assert (rebuilt.summary["vote"], rebuilt.rows) == ("critic", run.rows)
    assert len(surefoot.load(rebuilt).predict(obs)[0]) == len(obs)


def test_a_format_1_endure_run_is_extended(tmp_path):
    run = surefoot.Run(shutil.copytree(KINDS / "endure", tmp_path / "run"))
    before, longer = run.log().obs, surefoot.train("CartPole-v1", 900, out=run.path, resume=True)
    assert longer.summary["vote"] == "action-risk"
    assert longer.rows > len(before)
    np.testing.assert_array_equal(longer.log().obs[: len(before)], before)


@pytest.mark.parametrize("algo", ["sac", "td3", "ddpg"])
def test_every_array_of_a_format_1_learner_finds_its_place(algo, tmp_path):
    run = surefoot.Run(shutil.copytree(KINDS.parent / "learners" / algo, tmp_path / "run"))
    old = read_tensors(run.path, run.manifest.resume)
    settings = part(parse(Settings, as_trained(run.manifest.settings)), LearnerSettings)
    fresh = make_learner(settings, run.manifest.spaces).init(np.random.default_rng(0))
    new = upgraded_resume(old)
    for index, (path, _) in enumerate(jax.tree.leaves_with_path(fresh)):
        name = jax.tree_util.keystr(path).replace("opt_state", "moments")
        assert new[f"memory.{index}"] is old[f".memory.learning.state{name}"]


def test_files_name_no_class_and_no_attribute_path(pole_run):
    manifest = pole_run.manifest
    for file in manifest.checkpoints[0].file, manifest.policy:
        outline = read_tensors(pole_run.path, file)["outline"].tobytes().decode()
        assert '"kind": "mlp"' in outline
        assert not re.search("[A-Z]", outline)
    assert all(
        re.fullmatch(r"[a-z]+\.\d+", n) for n in read_tensors(pole_run.path, manifest.resume)
    )


def test_old_and_new_checkpoints_of_a_format_1_dqn_can_be_averaged(tmp_path):
    run = shutil.copytree(Path(__file__).parent / "format-1/run", tmp_path / "run")
    surefoot.train("CartPole-v1", 800, out=run, resume=True)
    summary = surefoot.build_ensemble(run, vote="weights", race=False).summary
    assert len(summary["members"]) == summary["checkpoints"] > 4
