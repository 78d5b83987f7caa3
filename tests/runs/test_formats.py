"""Runs that released versions stored. Never regenerate one: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import surefoot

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
