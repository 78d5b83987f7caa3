"""The studies that come with Surefoot."""

import json

import pytest

import surefoot
from surefoot.cli.main import main
from surefoot.experiments.definition import read_definition, study_file, study_names
from surefoot.experiments.planning import plan


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.mark.parametrize("name", study_names())
def test_every_study_runs_at_its_quick_size(name, studies):
    results = surefoot.reproduce(name, out=studies, quick=True, workers=1)
    assert (results["failed"], results["missing"]) == ([], 0)
    assert all(row["finished"] for row in results["summary"])
    assert results["figures"] or "-fig" not in name
    assert (studies / f"{name}-quick" / "report.html").exists()


def trials(name):
    groups = plan(read_definition(study_file(name)), {}, quick=False).values()
    return [t for group in groups for method in group.methods for t in group.trials(method)]


def runs(name):
    return {run.folder for trial in trials(name) for run in trial.trainings}


def test_full_studies_share_their_runs():
    starts = runs("starts")
    for view in ("fig2", "fig3", "table1"):
        assert runs(f"where2start-{view}") <= starts
    assert runs("where2start-fig1") <= starts | runs("noise")
    assert runs("guardrails") <= runs("main-job")
    assert runs("endure-fig1") == runs("endure-fig2") <= runs("votes")
    assert len(runs("votes")) == len({(trial.env, trial.seed) for trial in trials("votes")})


def test_the_command_lists_studies_and_suggests_names(capsys, tmp_path):
    assert main(["reproduce", "--json"]) == 0
    assert "endure-fig5" in json.loads(capsys.readouterr().out)["studies"]
    assert main(["reproduce", "mainjob"]) == 1
    assert "Did you mean 'main-job'" in capsys.readouterr().err
    flags = "--existing --json --seeds 2 --envs CartPole-v1 --methods default --out"
    assert main(["reproduce", "main-job", *flags.split(), str(tmp_path)]) == 0
    assert json.loads(capsys.readouterr().out)["missing"] == 2
