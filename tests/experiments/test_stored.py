"""What a sweep reuses, what it shows of earlier sweeps, and what it leaves alone."""

import json
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec
from sweep_probes import Steady

import surefoot
from surefoot.experiments import provenance, work
from surefoot.experiments.definition import read_definition
from surefoot.experiments.planning import plan
from surefoot.runs.locking import locked

FORMAT_1 = Path(__file__).with_name("format-1")
STEADY = "sweep_probes:Steady"


def folder_of(env, **settings):
    definition = read_definition({"envs": [env], "methods": ["plain"], **settings})
    return plan(definition, {}, quick=False)[env].trials("plain")[0].trainings[0].folder


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(FORMAT_1 / "sweep.zip", tmp_path / "old")
    return tmp_path / "old"


def test_a_folder_of_the_first_release_opens_whole(old):
    before = {name: (old / name).read_bytes() for name in ("trials.json", "trials.csv")}
    tables = json.loads((old / "results.json").read_text())["tables"]
    one = surefoot.sweep(FORMAT_1 / "sweep.toml", out=old, existing=True, methods="vote")
    assert [trial["return"] for trial in one["trials"]] == [10]
    results = surefoot.sweep(FORMAT_1 / "sweep.toml", out=old, existing=True)
    assert {name: (old / name).read_bytes() for name in before} == before
    assert results["tables"] == tables
    assert "the solver gave up" in results["failed"][0]["error"]
    assert "come from earlier code" in (old / "report.html").read_text()


def test_old_runs_stand_only_for_the_settings_that_made_them(old):
    def found(**settings):
        given = read_definition(FORMAT_1 / "sweep.toml") | {"methods": ["plain"], "baseline": None}
        return len(surefoot.sweep(given, out=old, existing=True, **settings)["trials"])

    assert (found(), found(caution=2), found(learning_rate=0.1)) == (1, 0, 0)


def test_old_messages_lose_their_paths_and_secrets(old):
    (record,) = old.glob("store/sweep_probes*/trials/*.json")
    error = "/home/ann/runs/a is odd. The run had these arguments and wrappers: key='sk-1'."
    record.write_text(json.dumps({"error": error}))
    results = surefoot.sweep(FORMAT_1 / "sweep.toml", out=old, existing=True)
    assert results["failed"][0]["error"] == "a is odd. The environment's arguments differ."


def test_other_code_trains_anew_and_the_earlier_results_still_show(tmp_path, small, monkeypatch):
    options = {"envs": STEADY, "methods": "plain", "out": tmp_path, "workers": 1} | small
    first = surefoot.sweep(**options)
    monkeypatch.setattr(provenance, "version", lambda _: "99")
    shown = surefoot.sweep(existing=True, **options)
    assert (shown["trials"], first["notes"], len(shown["notes"])) == (first["trials"], [], 1)
    again = surefoot.sweep(**options)
    assert not {t["run"] for t in again["trials"]} & {t["run"] for t in first["trials"]}


def test_a_run_is_named_by_the_users_code_and_all_that_it_imports(tmp_path, monkeypatch):
    sources = {
        "rig_plant": "def make():\n import rig_mass, sweep_probes\n return sweep_probes.Steady()",
        "rig_mass": "MASS = 1",
        "rig_rule": "def fell(*step): return False",
        "rig_unused": "",
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    names = [folder_of("rig_plant:make", failure="rig_rule:fell")]
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(f"{source}\nEDITED = 1")
        names.append(folder_of("rig_plant:make", failure="rig_rule:fell"))
    assert [names.index(name) for name in names] == [0, 1, 2, 3, 3]


def test_a_run_is_named_by_surefoots_source_and_the_registered_arguments(monkeypatch):
    def named(**kwargs):
        monkeypatch.setitem(
            gym.registry, "R-v0", EnvSpec("R-v0", lambda **_: Steady(), kwargs=kwargs)
        )
        return folder_of("R-v0")

    usual = named(gains=[1, 2])
    assert named(gains=[1, 2]) == usual != named(gains=[1, 3])
    monkeypatch.setattr(provenance, "own_source", lambda: "edited")
    assert named(gains=[1, 2]) != usual


def test_no_file_holds_a_path_or_an_argument(tmp_path, small, monkeypatch):
    class Quoting(Steady):
        def __init__(self, login):
            self.login = login

        def misbehave(self):
            raise OSError(f"{self.login} may not read {tmp_path}/table.csv")

    spec = EnvSpec("R-v0", Quoting, kwargs={"login": {"token": "sk-FAKE-1"}})
    monkeypatch.setitem(gym.registry, "R-v0", spec)
    results = surefoot.sweep(
        envs=["R-v0", STEADY], methods="plain", out=tmp_path, workers=1, **small
    )
    assert results["failed"][0]["error"] == "OSError: {'token': '…'} may not read table.csv"
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        assert b"sk-FAKE" not in file.read_bytes()
        assert bytes(tmp_path) not in file.read_bytes()


@pytest.mark.parametrize("name", ["results.json", "trials.csv", "report.html", "noise.csv"])
def test_a_file_that_a_user_adds_later_is_kept(tmp_path, name):
    options = {"envs": STEADY, "out": tmp_path, "existing": True}
    surefoot.sweep(**options)
    (tmp_path / name).write_text("mine")
    if name == "noise.csv":
        assert surefoot.sweep(**options)["ok"]
    with pytest.raises(surefoot.SurefootError, match=name):
        surefoot.sweep(**options, measure={"noise": ["l2:1"]})
    assert (tmp_path / name).read_text() == "mine"


def test_a_sweep_says_that_it_waits_for_another(tmp_path, small, monkeypatch):
    small["seeds"], said = 1, []
    (folder := tmp_path / "store" / folder_of(STEADY, **small)).mkdir(parents=True)
    with ExitStack() as other:
        other.enter_context(locked(folder))
        monkeypatch.setattr(work._log, "warning", lambda *text: said.append(text) or other.close())
        assert surefoot.sweep(envs=STEADY, methods="plain", out=tmp_path, **small)["ok"]
    assert said == [("Another sweep is making %s. This one waits, and uses that.", folder.name)]


def test_a_failed_batch_is_reported(tmp_path, small, monkeypatch, caplog):
    def train_seeds(task, outs, *rest, alone=work.train_seeds):
        if len(outs) > 1:
            raise RuntimeError("too wide")
        return alone(task, outs, *rest)

    monkeypatch.setattr(work, "train_seeds", train_seeds)
    options = {"envs": "CartPole-v1", "methods": "plain", "batch": 2, "workers": 1} | small
    results = surefoot.sweep(out=tmp_path, **options)
    note = "A batch of 2 seeds failed, and each went on alone. RuntimeError: too wide"
    assert results["notes"] == [f"CartPole-v1, plain: {note}"]
    assert note in caplog.text
    assert note in (tmp_path / "report.html").read_text()
    assert results["summary"][0]["finished"] == 2
