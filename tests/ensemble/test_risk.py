"""Eq. 7's labels, and the models and votes that learn from them."""

import numpy as np
import pytest
from written_runs import constant, rows, write_run

from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.records import Origin
from surefoot.data.episodes import risk_labels
from surefoot.ensemble.endure.risk import Labelled, fit_risk_vote, fit_table, labelled_window


def story(text):
    """A row for each letter: Failure, Success, Time limit, a fall that goes on, or a Break."""
    marks = np.array(list(text))
    return rows(
        np.zeros((len(marks), 4)),
        terminated=np.isin(marks, ["F", "S"]),
        failed=np.isin(marks, ["F", "f"]),
        truncated=marks == "T",
        origin=np.where(marks == "B", Origin.RESUMES, Origin.FOLLOWS).astype(np.int8),
    )


@pytest.mark.parametrize(
    ("steps", "labels"),
    [
        ("F", "1"),
        ("....F", "00111"),
        ("....T", "000??"),
        ("..S.F", "00011"),
        (".TF", "??1"),
        ("...BF", "0??11"),
        (".....", "000??"),
        ("...f...", "01110??"),
    ],
)
def test_labels(steps, labels):
    fails, known = risk_labels(story(steps), horizon=3)
    assert "".join(np.where(known, fails.astype(int).astype(str), "?")) == labels


def test_no_label_reads_past_its_checkpoint(tmp_path):
    run = write_run(tmp_path, story(".....F"), {5: constant(0), 6: constant(0)})
    assert labelled_window(run, 0, 5, horizon=3).fails.tolist() == [False] * 3


def one_step_episodes(path, fails_if):
    rng = np.random.default_rng(0)
    obs, action = rng.normal(size=(2000, 4)), np.float32(rng.integers(2, size=(2000, 1)))
    failed = fails_if(obs[:, 0], action[:, 0], np.arange(2000) >= 1000)
    log = rows(obs, action=action, failed=failed, terminated=np.ones(2000, bool))
    return write_run(path, log, {1000: constant(0), 2000: constant(1)})


PROBES = np.float32([[-1, 0, 0, 0], [1, 0, 0, 0]])
PROPOSALS = np.float32([[[0], [0]], [[1], [1]]])
QUICK = EnsembleSettings(risk_updates=200)


def test_state_risk_picks_the_member_that_was_safe_there(tmp_path):
    run = one_step_episodes(tmp_path, lambda x, action, second: (x > 0) != second)
    vote = fit_risk_vote(run, (0, 1), False, QUICK, seed=0)
    assert vote(PROBES, PROPOSALS, None).member.tolist() == [0, 1]
    alone = fit_risk_vote(run, (1,), False, QUICK, seed=0)
    np.testing.assert_allclose(
        alone.model(PROBES, PROPOSALS[1:]), vote.model(PROBES, PROPOSALS)[1:], rtol=1e-5
    )


def test_action_risk_picks_the_action_that_was_safe_there(tmp_path):
    run = one_step_episodes(tmp_path, lambda x, action, second: (x > 0) != (action == 1))
    vote = fit_risk_vote(run, (0, 1), True, QUICK, seed=0)
    for proposals in (PROPOSALS, PROPOSALS[::-1]):
        assert vote(PROBES, proposals, None).action.tolist() == [[0], [1]]


def test_a_table_counts_failures_and_doubts_what_it_never_saw():
    obs, action = np.float32([[3, 1], [3, 1], [3, 1], [3, 2]]), np.float32([[0], [0], [1], [0]])
    table = fit_table([Labelled(obs, action, np.array([True, True, False, False]))], actions=2)
    asked = np.float32([[3, 1], [3, 1], [3, 2], [3, 2], [2, 2]])
    logits = table(asked, np.float32([[[0], [1], [0], [1], [0]]]))[0]
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), [5 / 6, 1 / 4, 1 / 4, 0.5, 0.5], 1e-5)
