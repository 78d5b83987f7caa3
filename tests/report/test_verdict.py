"""What a page and the terminal say first, and what a page keeps to itself."""

import numpy as np
import pytest
from written_runs import balancer, constant, rows, write_run

import surefoot
from surefoot.cli.output import show_summary
from surefoot.cli.terminal import console
from surefoot.core.results import ALONE
from surefoot.report.privacy import shareable
from surefoot.report.verdict import headline, verdict
from surefoot.report.writing import leave_report
from surefoot.runs.writer import RunWriter


@pytest.fixture
def run(tmp_path):
    """A checkpoint that balances, then two that fall."""
    checkpoints = {10: balancer(), 20: constant(0), 30: constant(1)}
    return write_run(tmp_path / "my runs" / "a", rows(np.zeros((30, 4))), checkpoints)


def deliver(run, **facts):
    usual = {"delivered": "ensemble", "members": [0, 1, 2], "reason": "Because."}
    run.manifest.results["ensemble"] = usual | facts
    return run


def test_failures_in_any_stored_episodes_lead_the_page_and_the_terminal(run, capsys):
    assert headline(run) == "Delivered: the last checkpoint"
    for policy, episodes, seed in (("last", 3, 0), ("delivered", 4, 0), (-1, 2, 1), (0, 5, 2)):
        surefoot.evaluate(run, policy=policy, episodes=episodes, seed=seed)
    first = "The policy failed in 6 of 6 fresh episodes. Delivered: the last checkpoint"
    assert headline(surefoot.Run(run)) == first
    show_summary(surefoot.Run(run).summary, console())
    assert capsys.readouterr().out.startswith(first)


def test_later_evaluations_compare_it_with_the_last_checkpoint(run):
    for policy in (0, "last"):
        surefoot.evaluate(run, policy=policy, episodes=5)
    surefoot.evaluate(run, policy=0, episodes=5, noise="gaussian:0,100")
    run = deliver(surefoot.Run(run), favourite=0, margin=ALONE)
    assert headline(run) == "Delivered: checkpoint 0 alone"
    compared, failed, _ = verdict(run)
    assert compared.startswith("On 5 fresh episodes its mean return was 100")
    assert compared.endswith("for the last checkpoint: it is clearly better.")
    assert failed == "In all, it failed in 5 of 5 fresh episodes under gaussian noise of 100."


@pytest.mark.parametrize(
    ("facts", "name"),
    [
        ({"favourite": 1, "margin": 0.5}, "an ensemble of 3 checkpoints"),
        ({"favourite": 2, "margin": ALONE}, "the last checkpoint"),
        ({"members": [1]}, "checkpoint 1 alone"),
    ],
)
def test_the_headline_names_what_acts(run, facts, name):
    assert headline(deliver(run, **facts)) == f"Delivered: {name}"


@pytest.mark.parametrize(("pairs", "says"), [(8, "the race compared nothing."), (0, "Because.")])
def test_a_race_against_itself_is_no_evidence(run, pairs, says):
    race = {"pairs": pairs, "horizon": 10, "difference": 0.0, "interval": pairs and [0, 0]}
    assert list(verdict(deliver(run, favourite=2, margin=ALONE, race=race)))[-1].endswith(says)


def test_a_page_holds_no_absolute_path(run, tmp_path):
    other = write_run(tmp_path / "b" / "a", None, {10: balancer()})
    with RunWriter(run) as writer:
        writer.note(f"Checkpoint 1 of {run.path} is broken.")
        writer.commit()
    surefoot.write_report([run, other], tmp_path / "page.html", steps=0)
    page = (tmp_path / "page.html").read_text()
    assert tmp_path.name not in page
    assert all(text in page for text in ("<td>my runs/a<", "<td>b/a<", "a is broken"))


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("No file '/home/a b, c/d e.csv' here", "No file 'd e.csv' here"),
        (r"C:\Users\Ann Lee\runs\a is full", "a is full"),
        ("/a/b and /c/d differ", "b and d differ"),
        ("Bad key for R-v0 with kwargs ({'key': 'sk'})", "Bad key for R-v0"),
        ("surefoot/Crane-v0: 3/5 in runs/a/b, m/s, https://x.org/a/b", None),
    ],
)
def test_only_absolute_paths_and_arguments_are_cut(text, kept):
    assert shareable(text) == (kept or text)


def test_only_our_own_files_are_replaced(run, tmp_path):
    mine = [tmp_path / "index.html", run.path / "report.html", run.path / "metrics.csv"]
    for file in mine:
        file.write_text("step,mine")
    with pytest.raises(surefoot.SurefootError, match="no page of Surefoot's"):
        surefoot.write_report(run, mine[0], steps=0)
    leave_report(run)
    assert [file.read_text() for file in mine] == ["step,mine"] * 3
