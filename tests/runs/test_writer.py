"""What is written is what is read, and writing costs no more than what is new."""

import os

import numpy as np
import pytest

from surefoot import Run
from surefoot.core.records import join, take
from surefoot.runs import writer as writers
from surefoot.runs.manifest import Manifest
from surefoot.runs.writer import RunWriter


@pytest.fixture
def writer(pole_run, tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "SEGMENT_BYTES", 2000)
    like = pole_run.manifest
    manifest = Manifest(source="test", task=like.task, spaces=like.spaces, settings={})
    with RunWriter(tmp_path, manifest) as opened:
        yield opened


def test_the_log_reads_back_however_it_was_cut(writer, pole_run):
    log, rng = pole_run.log(), np.random.default_rng(0)
    log = log._replace(reward=np.arange(pole_run.rows, dtype=np.float32))
    for rows in np.split(np.arange(pole_run.rows), np.unique(rng.integers(1, 400, 30))):
        writer.append(take(log, rows))
        if rng.random() < 0.5:
            writer.commit()
    writer.commit()
    run = Run(writer.path)
    np.testing.assert_equal(join(list(run.pieces())), log)
    for first, last in np.sort(rng.choice(run.rows, (20, 2), replace=False)):
        np.testing.assert_equal(run.log(first, last), take(log, slice(first, last)))
    sample = run.sample(100, rng)
    assert len(set(sample.reward)) == 100
    np.testing.assert_equal(sample, take(log, sample.reward.astype(int)))


def test_a_commit_rewrites_one_segment_at_most(writer, pole_run):
    log, ever = pole_run.log(), set()
    for first in range(0, 400, 10):
        writer.append(take(log, slice(first, first + 10)))
        writer.commit()
        now = {(entry.inode(), entry.name) for entry in os.scandir(writer.path / "log")}
        assert len(now - ever) <= 2
        assert len(now) <= len(writer.manifest.log) + 1
        ever |= now
    assert len(writer.manifest.log) > 10


def test_a_reader_keeps_its_files_for_one_more_commit(writer, pole_run):
    writer.append(pole_run.log(0, 3))
    writer.commit()
    reader = Run(writer.path)
    writer.append(pole_run.log(3, 6))
    writer.commit()
    np.testing.assert_equal(reader.log(), pole_run.log(0, 3))


def test_lost_steps_are_entered_once_by_whoever_writes_next(writer):
    writer.step_counter.add(5)
    writer.count("training", 5)
    writer.count("check", 2)
    writer.commit()
    writer.step_counter.add(7)
    writer.close()
    for _ in range(2):
        with RunWriter(writer.path) as later:
            later.count("evaluation", 10**9)
            later.commit()
    expected = {"training": 5, "check": 2, "repeated": 7, "evaluation": 2 * 10**9}
    assert Run(writer.path).ledger == expected
