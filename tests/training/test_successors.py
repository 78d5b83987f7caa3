"""A delivered policy and its risk stay until the next ones are complete."""

import shutil

import drift
import numpy as np
import pytest
from drift import SPACE, Drift

import surefoot
from surefoot import Run, SurefootError

OBS = np.random.default_rng(0).uniform([-0.9, -0.05], [0.9, 0.05], (50, 2))
TASK = {"env": Drift, "state_space": SPACE}
RISKY = {"steps": 500, "horizon": 5, "calibration_steps": 60, "starts": lambda _: [0.9, 0.05]}


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    run = drift.train(Drift(), tmp_path_factory.mktemp("calibrated"), **RISKY)
    assert run.manifest.guard
    return run


@pytest.fixture
def folder(calibrated, tmp_path):
    return shutil.copytree(calibrated.path, tmp_path / "run")


def decisions(run):
    return surefoot.load(run).decide(OBS)._asdict()


def test_an_extension_delivers_the_old_policy_until_it_is_done(folder, calibrated, tmp_path):
    longer = RISKY | {"steps": 900, "resume": True}
    for _ in range(2):
        with pytest.raises(RuntimeError):
            drift.train(Drift({150: drift.raising(RuntimeError())}), folder, **longer)
        np.testing.assert_equal(decisions(folder), decisions(calibrated))
    assert len(Run(folder).manifest.checkpoints) > len(calibrated.manifest.checkpoints)
    assert surefoot.load(folder, "last").guard is None
    surefoot.export(folder, copy=tmp_path / "copy")
    np.testing.assert_equal(decisions(tmp_path / "copy"), decisions(calibrated))
    run = drift.train(Drift(), folder, **longer)
    assert set(decisions(run)["member"]) == {len(run.manifest.checkpoints) - 1}
    assert run.manifest.guard not in (None, calibrated.manifest.guard)


def test_a_short_extension_keeps_a_risk_or_is_refused(folder, calibrated):
    with pytest.raises(SurefootError, match=f"Raise `steps` above {calibrated.steps + 25}"):
        drift.train(Drift(), folder, **RISKY | {"steps": 501, "resume": True})
    assert Run(folder).manifest == calibrated.manifest
    run = drift.train(Drift(), folder, **RISKY | {"steps": 530, "resume": True})
    assert run.manifest.guard
    assert run.steps <= 530


@pytest.mark.parametrize(
    ("options", "message"), [({}, "--env"), (TASK | {"calibration_steps": 10}, "at least 25")]
)
def test_a_rebuild_that_would_lose_the_risk_is_refused_first(folder, calibrated, options, message):
    with pytest.raises(SurefootError, match=message):
        surefoot.build_ensemble(folder, **options)
    assert Run(folder).manifest == calibrated.manifest


def test_a_rebuild_keeps_the_risk_and_records_its_settings(folder):
    run = surefoot.build_ensemble(folder, vote="majority", race=False, **TASK)
    assert surefoot.load(run).no_risk_reason is None
    recorded = [run.manifest.settings[name] for name in ("ensemble", "vote", "race")]
    assert recorded == ["critic", "majority", False]
    assert drift.train(Drift(), folder, resume=True, **RISKY).manifest == run.manifest
