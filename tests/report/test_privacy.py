"""What a page keeps to itself, and the files that it leaves alone."""

import numpy as np
import pytest
from written_runs import balancer, rows, write_run

import surefoot
from surefoot.report.privacy import shareable
from surefoot.report.writing import leave_report
from surefoot.runs.writer import RunWriter


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "my runs" / "a", rows(np.zeros((30, 4))), {30: balancer()})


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
