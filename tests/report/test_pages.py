"""What pages say about runs whose behaviour is known, and the files that `train` leaves."""

import csv
import html
import json
import struct
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from written_runs import balancer, constant, rows, write_run

import surefoot
from surefoot.cli.main import main
from surefoot.core.report_settings import ReportSettings
from surefoot.envs.task import Task, open_simulator
from surefoot.report import stored_figures
from surefoot.report.fresh_figures import FreshEpisodes
from surefoot.report.metrics import write_csv
from surefoot.report.sections import making
from surefoot.report.stored_figures import Source, stored_agent
from surefoot.report.writing import leave_report
from surefoot.runs import writer as writers
from surefoot.runs.writer import RunWriter

CHEAP = {"steps": 4000, "refits": 0}


def text(path):
    return html.unescape(path.read_text("utf-8"))


def titles(result):
    return result["sections"][-1]["figures"]


@pytest.fixture
def known(tmp_path):
    """A checkpoint that falls within a dozen steps, then one that balances to the cap of 100."""
    log = rows(np.random.default_rng(0).normal(0, 0.05, (40, 4)))
    return write_run(tmp_path / "known", log, {20: constant(0), 40: balancer()}, source="sb3")


def fresh(run, **settings):
    simulator = open_simulator(Task("CartPole-v1", episode_cap=100))
    return FreshEpisodes(Source(run), simulator, ReportSettings(**settings))


def test_train_leaves_a_page_with_the_verdict_first(pole_run):
    page, summary = text(pole_run.path / "report.html"), pole_run.summary
    order = pole_run.verdict.headline, summary["reason"], f"{pole_run.steps:,} in the budget"
    assert page.index(order[0]) < page.index(order[1]) < page.index(order[2])


def test_that_page_loads_matplotlib_only_after_a_long_job(pole_copy):
    leave_report(pole_copy, seconds=60)
    assert text(pole_copy.path / "report.html").count("<svg") == 2
    code = (
        "import sys; from surefoot.training.train import Run, leave_report\n"
        "leave_report(Run(sys.argv[1]), seconds=3); assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, pole_copy], check=True)
    assert "<svg" not in text(pole_copy.path / "report.html")


def test_that_page_takes_no_step_and_compiles_nothing(pole_copy, caplog):
    before = (pole_copy.path / "manifest.json").read_bytes()
    with jax.no_tracing(), jax.log_compiles():
        leave_report(pole_copy)
    assert "Compiling" not in caplog.text
    assert (pole_copy.path / "manifest.json").read_bytes() == before


def test_scatters_read_a_bounded_part_of_a_long_log(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "SEGMENT_BYTES", 1000)
    log = rows(np.random.default_rng(0).normal(size=(400, 4)))
    run = write_run(tmp_path, log, {200: constant(0), 400: balancer()})
    read, reads = run.read_segment, []
    monkeypatch.setattr(run, "read_segment", lambda segment: reads.append(1) or read(segment))
    (figure,) = stored_figures.episode_starts(Source(run))
    assert len(reads) == 4 < len(run.manifest.log) / 5
    assert "4 evenly spaced parts of the log" in figure.note


@pytest.mark.parametrize(
    ("interval", "verdict", "says"),
    [
        ([1, 9], "better", "5 (1 to 9): clearly better"),
        ([-9, -1], "worse", "clearly worse"),
        ([-1, 9], "undecided", "not clearly different"),
        ([0, 0], "undecided", "the same in every episode"),
        (None, "undecided", "gives no interval"),
    ],
)
def test_the_lead_over_the_last_checkpoint_claims_no_more_than_the_interval(
    pole_copy, interval, verdict, says
):
    comparison = {"difference": 5.0, "interval": interval, "verdict": verdict}
    pole_copy.manifest.results["closing"]["comparison"] = comparison
    assert says in making(pole_copy)["Last checkpoint"]


def test_learning_curves_measure_each_checkpoint(known):
    (figure,) = fresh(known).learning_curves(None)
    (singles,) = figure.series
    assert singles.x == [20, 40]
    assert singles.y == [pytest.approx(9.5, abs=1.5), 100]


def test_the_failure_map_agrees_with_gymnasium(known):
    with RunWriter(known) as writer:
        writer.add_checkpoint(41, constant(1))
        writer.commit()
    episodes = fresh(writer.run, steps=2000)
    (figure,) = episodes.failure_map(Source(writer.run, axes=(2, 3)))
    survived, failed = figure.series
    assert (len(survived.x), len(failed.x)) == (0, 40)
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    env.unwrapped.state = episodes.failing[-1].astype(float)
    assert env.step(1)[2], "the trail must end one step before the failure"


def test_a_full_report_keeps_its_budget_and_counts_it_apart(pole_copy, tmp_path):
    result = surefoot.write_report(pole_copy, tmp_path / "page.html", steps=4000, refits=1)
    after = surefoot.Run(pole_copy)
    assert 0 < result["steps"] <= 4000
    assert after.ledger["evaluation"] - pole_copy.ledger["evaluation"] == result["steps"]
    assert after.steps == pole_copy.steps
    assert {"Learning curves", "Starts from which it fails"} <= set(titles(result))
    page = text(tmp_path / "page.html")
    assert "Earlier ensembles" in page
    assert "The map is the condition number" in page
    for title in ("Return in training", "Where episodes started", "acts where", "Diversity of"):
        assert title in page
    assert f"took {result['steps']:,} test steps" in page


@pytest.mark.parametrize("name", ["pole_run", "pendulum_run"])
def test_the_map_of_scores_uses_the_learner_of_the_last_checkpoint(name, request):
    run = request.getfixturevalue(name)
    latest, averaged = (model.net.weights[0] for model in (stored_agent(run), run.actor(-1)))
    np.testing.assert_allclose(latest, averaged, atol=0.02)


def test_noise_curves_gather_evaluations_by_kind(known):
    first = surefoot.evaluate(known, noise=["gaussian:0.5", "l0:0.1"], episodes=3)
    second = surefoot.evaluate(known, noise="gaussian:0", episodes=3)
    gaussian, dropout = stored_figures.noise_curves(Source(surefoot.Run(known)))
    assert gaussian.series[0].x == [0, 0.5]
    assert gaussian.series[0].y == [second["mean_return"], first["noise"][0]["mean_return"]]
    assert dropout.title == "Return under l0 noise"


def test_risk_figures_show_what_the_loaded_policy_states(tiny, tmp_path):
    run = surefoot.train("CartPole-v1", out=tmp_path, calibration_steps=100, **tiny)
    source, log = Source(run), run.log()
    (trail,) = stored_figures.logged_failure(source)
    shown, stated = trail.series[0].y, surefoot.load(run).decide(log.obs).risk
    windows = [stated[: row + 1][-len(shown) :] for row in np.flatnonzero(log.failed)]
    assert any(list(window) == pytest.approx(shown, abs=1e-5) for window in windows)
    (plot,) = stored_figures.calibration(source)
    assert plot.series[0].y == [row["observed"] for row in run.summary["risk"]["reliability"]]
    assert plot.title in titles(surefoot.write_report(run, tmp_path / "page.html", steps=0))


def test_a_run_with_no_log_and_no_simulator_says_what_is_missing(tmp_path):
    run = write_run(tmp_path / "run", None, {10: balancer()}, registered=False, source="sb3")
    result = surefoot.write_report(run, tmp_path / "page.html")
    missing = " ".join(result["sections"][0]["missing"])
    assert "no transition log" in missing
    assert "--env" in missing
    assert result["steps"] == 0
    assert "No ensemble has been built" in text(tmp_path / "page.html")
    with_env = surefoot.write_report(run, tmp_path / "page.html", env="CartPole-v1", **CHEAP)
    assert "Learning curves" in titles(with_env)


def test_a_run_that_stopped_before_its_first_checkpoint_is_called_unfinished(tmp_path):
    with RunWriter(write_run(tmp_path / "run", rows(np.zeros((7, 4))), {})) as writer:
        writer.manifest.status = "training"
        writer.commit()
        surefoot.write_report(writer.path, tmp_path / "page.html", **CHEAP)
    assert "Unfinished: training has reached step 7" in text(tmp_path / "page.html")


def test_the_command_reports_several_runs_and_a_sweep(known, pendulum_run, tmp_path, capsys):
    table = {"title": "Returns", "columns": ["method", "IQM"], "rows": [["auto", 123.45]]}
    failed = [{"name": "auto/seed 3", "error": "The learner diverged."}]
    results = {"format": 1, "title": "A sweep", "tables": [table], "failed": failed}
    (tmp_path / "results.json").write_text(json.dumps(results))
    paths, out = map(str, (known.path, pendulum_run.path, tmp_path)), tmp_path / "a" / "page.html"
    assert main(["report", *paths, "--out", str(out), "--steps", "0", "--json"]) == 0
    sections = json.loads(capsys.readouterr().out)["sections"]
    assert [section["title"] for section in sections] == ["CartPole-v1", "Pendulum-v1", "A sweep"]
    for words in ("2 runs", "no failure rule", "123.5", "The learner diverged."):
        assert words in text(out)


@pytest.mark.parametrize(
    "content",
    [
        "{",
        '{"format": 2, "title": ""}',
        '{"title": "", "figures": [{"title": "", "kind": "lines", '
        '"series": [{"name": "", "x": [1], "y": []}]}]}',
    ],
)
def test_a_damaged_sweep_is_refused_and_the_old_page_kept(content, tmp_path):
    (tmp_path / "results.json").write_text(content)
    (page := tmp_path / "page.html").write_text("old")
    with pytest.raises(surefoot.SurefootError, match="damaged"):
        surefoot.write_report(tmp_path, page)
    assert page.read_text() == "old"


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_older_runs_get_a_verdict_from_what_they_hold(name, tmp_path):
    run = surefoot.Run(Path(__file__).parents[1] / "runs" / name / "run")
    surefoot.write_report(run, tmp_path / "page.html", steps=0)
    assert run.verdict.headline in text(tmp_path / "page.html")
    assert "not been compared with random actions" in run.verdict.findings["Return"]


def test_a_page_cannot_replace_another_kind_of_file(known):
    with pytest.raises(surefoot.SurefootError, match=r"ends in \.html"):
        surefoot.write_report(known, known.path / "manifest.json")


def test_the_csv_holds_each_checkpoints_metrics(pole_copy):
    table = list(csv.DictReader((pole_copy.path / "metrics.csv").read_text().splitlines()))
    checkpoints = pole_copy.manifest.checkpoints
    assert [(int(row["step"]), float(row["loss"])) for row in table] == [
        (entry.step, entry.metrics["loss"]) for entry in checkpoints
    ]
    checkpoints[0].metrics["=1+1"] = -1.0
    write_csv(pole_copy)
    assert ",'=1+1" in (pole_copy.path / "metrics.csv").read_text()


def test_tensorboard_events_hold_the_same_metrics_once(tiny, tmp_path):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    run = surefoot.train("CartPole-v1", out=tmp_path / "run", tensorboard=True, **tiny)
    assert len(list((run.path / "tensorboard").iterdir())) == 1
    surefoot.write_report(run, tmp_path / "page.html", steps=0, tensorboard=True)
    (file,) = (run.path / "tensorboard").iterdir()
    data, losses = file.read_bytes(), {}
    while data:  # a TFRecord is a length, a checksum, the event and another checksum
        (size,) = struct.unpack("<Q", data[:8])
        event, data = events.Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for value in event.summary.value:
            if value.tag == "train/loss":
                losses[event.step] = value.simple_value
    assert losses == pytest.approx({e.step: e.metrics["loss"] for e in run.manifest.checkpoints})


def test_an_ensemble_of_one_checkpoint_has_its_learning_curve(tiny, tmp_path):
    run = surefoot.train("CartPole-v1", out=tmp_path / "run", **tiny | {"checkpoints": 1})
    (section,) = surefoot.write_report(run, tmp_path / "page.html", steps=2000)["sections"]
    assert "Learning curves" in section["figures"]
