"""Whole sweeps in one process."""

import csv
import json
import shutil

import gymnasium as gym
import jax
import numpy as np
import pytest
from sweep_probes import REPAIRED

import surefoot
from surefoot.cli.main import main

STEADY, RAISES = "sweep_probes:Steady", "sweep_probes:Raises"


def test_a_sweep_gives_what_train_and_evaluate_give(tmp_path, small):
    results = surefoot.sweep(
        envs="CartPole-v1", methods="default", out=tmp_path, workers=1, **small
    )
    del small["seeds"], small["measure"]
    run = surefoot.train("CartPole-v1", out=tmp_path / "alone", seed=1, eval_episodes=0, **small)
    alone = surefoot.evaluate(run, episodes=3, seed=1, compiled=False)
    trial = results["trials"][1]
    assert trial["return"] == alone["mean_return"]
    assert (trial["steps"], trial["steps"] + trial["extra_steps"]) == (run.rows, run.steps)
    assert json.loads((tmp_path / "results.json").read_text())["tables"] == results["tables"]
    assert "CartPole-v1" in (tmp_path / "report.html").read_text()


def test_only_what_is_missing_is_done(tmp_path, small, stamps):
    def sweep(**more):
        return surefoot.sweep(envs=STEADY, methods="plain", out=tmp_path, workers=1, **small | more)

    assert sweep(existing=True)["missing"] == 2
    assert not stamps(tmp_path)
    assert sweep()["summary"][0]["iqm"] == 5
    before = stamps(tmp_path)
    assert sweep(seeds=3, existing=True)["tables"][0]["rows"][0][1] == "2 of 3"
    next(tmp_path.glob("store/*/trials/*.json")).write_text("{")
    row = sweep(seeds=3, measure={"episodes": 2, "threshold": 5})["summary"][0]
    assert (row["solved"], sweep()["missing"]) == (3, 0)
    assert before.items() < stamps(tmp_path).items()
    assert len(list(tmp_path.glob("store/*"))) == 3


def test_rebuilt_variants_share_one_run_and_show_their_extra_steps(tmp_path, small):
    best = {"selection": "best", "ensemble_size": 1, "vote": "majority", "race": False}
    methods = {"last": {}, "best": {"rebuild": best | {"calibration_steps": 0}}}
    definition = {"envs": [STEADY], "methods": methods, "ensemble": "none", "exhaustive": True}
    results = surefoot.sweep(definition, out=tmp_path, workers=1, validation_episodes=2, **small)
    assert len(list(tmp_path.glob("store/*/run"))) == 2
    steps = [(row["steps"], row["extra_steps"]) for row in results["summary"]]
    assert steps == [(200, 0), (200, 3 * 2 * 5)]  # checkpoints × episodes × their length


def test_the_search_for_the_threshold_stops_at_the_first_checkpoint_there(tmp_path, small):
    def arrival(threshold):
        small["measure"] |= {"threshold": threshold, "steps_to_threshold": True}
        results = surefoot.sweep(envs=STEADY, methods="plain", out=tmp_path, **small | {"seeds": 1})
        evaluations = len(list(tmp_path.glob("store/*/evaluations/*")))
        return results["trials"][0]["steps_to_threshold"], evaluations

    assert arrival(5) == (67, 2)
    assert arrival(6) == (None, 4)


def test_a_run_that_raises_is_shown_and_later_resumed(tmp_path, small, monkeypatch):
    definition = {"envs": [RAISES, STEADY], "methods": {"@sum": {"ensemble": "none"}}}
    results = surefoot.sweep(definition, out=tmp_path, workers=1, **small)
    assert not results["ok"]
    assert ["the solver gave up" in failure["error"] for failure in results["failed"]] == [True] * 2
    assert [(row["finished"], row["failed"]) for row in results["summary"]] == [(0, 2), (2, 0)]
    for name in ("results.csv", "trials.csv"):
        rows = list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        assert {row["method"] for row in rows} == {"'@sum"}
    monkeypatch.setenv(REPAIRED, "1")
    again = surefoot.sweep(definition, out=tmp_path, workers=1, **small)
    assert again["ok"]
    assert again["trials"][0]["seconds"] is None  # a resumed run's time would mislead


def test_batched_seeds_are_the_runs_that_they_would_be_alone(tmp_path, small):
    def logs(batch):
        out, options = tmp_path / str(batch), {"batch": batch, "workers": 1} | small
        results = surefoot.sweep(envs="CartPole-v1", methods="plain", out=out, **options)
        for timing in out.glob("store/*/training.json"):
            assert json.loads(timing.read_text())["batch"] == batch
        return [surefoot.Run(out / "store" / trial["run"]).log().obs for trial in results["trials"]]

    together = logs(2)
    np.testing.assert_allclose(together, logs(1), atol=1e-4)
    assert not np.allclose(*together)


def test_further_seeds_compile_nothing(tmp_path, small, caplog):
    options = {"envs": "CartPole-v1", "out": tmp_path, "workers": 1} | small
    surefoot.sweep(**options | {"seeds": 1})
    with jax.log_compiles():
        surefoot.sweep(**options)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text


def test_noise_levels_come_from_the_baseline_and_serve_every_method(tmp_path, small):
    small["measure"] |= {"noise": ["linf", "l0:0.5"], "noise_episodes": 2, "pilot_seeds": 1}
    options = {"envs": "CartPole-v1", "out": tmp_path, "workers": 1} | small
    alone = surefoot.sweep({"methods": ["plain", "uniform"]}, methods="uniform", **options)
    both = surefoot.sweep(methods=["plain", "uniform"], **options | {"seeds": 3})
    levels = {tuple(t["noise"]["linf"]["x"]) for t in alone["trials"] + both["trials"]}
    assert [len(each) for each in levels] == [5]
    assert both["trials"][0]["noise"]["l0"]["x"] == [0, 0.5]


def test_a_failure_map_agrees_with_playing_from_the_corner(tmp_path, small):
    small["measure"] |= {"failure_map": True}
    env = "surefoot/Gridworld-v0"
    results = surefoot.sweep(envs=env, methods="plain", out=tmp_path, workers=1, **small)
    for trial in results["trials"]:
        assert (trial["failure_map"][-1][0] == "x") == (trial["failure_rate"] == 1)
        assert np.shape(trial["failure_map"]) == gym.make(env).unwrapped.terrain.shape


def test_the_command_takes_flags_and_its_folder_can_move(tmp_path, capsys):
    flags = f"sweep --envs {STEADY} {RAISES} --methods ensemble=none,gamma=0.9 --steps 200 "
    flags += (
        "--net-arch 8 --batch-size 8 --seeds 1 --workers 1 --episodes 2 --threshold 5 --curve 2"
    )
    assert main([*flags.split(), "--out", str(tmp_path / "a")]) == 1
    shown = capsys.readouterr().out
    assert "1/1" in shown
    assert "the solver gave up" in shown
    shutil.move(tmp_path / "a", tmp_path / "b")
    main([*flags.split(), "--out", str(tmp_path / "b"), "--existing", "--json"])
    (figure,) = json.loads(capsys.readouterr().out)["figures"]
    assert figure["series"] == [{"name": "ensemble=none,gamma=0.9", "x": [105, 200], "y": [5, 5]}]


def test_a_run_is_never_taken_for_a_sweeps_folder(pole_run):
    with pytest.raises(surefoot.SurefootError, match="another folder"):
        surefoot.sweep(envs="CartPole-v1", out=pole_run.path)


def test_a_users_files_are_never_replaced(tmp_path, small):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(surefoot.SurefootError, match=r"results\.csv"):
        surefoot.sweep(envs="CartPole-v1", out=tmp_path, **small)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_job_that_cannot_be_done_is_refused_before_any_run(tmp_path, small):
    with pytest.raises(surefoot.SurefootError, match="too small"):
        surefoot.sweep(envs="CartPole-v1", out=tmp_path, **small | {"steps": 10})
    assert not list(tmp_path.iterdir())
