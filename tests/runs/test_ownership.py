"""Surefoot deletes and replaces only what it wrote, and stores nothing private."""

import dataclasses
import errno
import fcntl
import json
import os
import shutil
import stat
from pathlib import Path

import drift
import gymnasium as gym
import numpy as np
import pytest
from drift import Drift

import surefoot
from surefoot import Run, SurefootError
from surefoot.runs import locking
from surefoot.runs.manifest import Manifest
from surefoot.runs.privacy import without_paths
from surefoot.runs.writer import RunWriter

OLD = Path(__file__).parent / "format-1" / "run"
LOOKALIKE = "checkpoints/best-20260101.safetensors"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(OLD, tmp_path / "old")


def blank():
    like = Run(OLD).manifest
    return Manifest(source="test", task=like.task, spaces=like.spaces, settings={})


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('{"format": 1, "mine": true}')
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def edit(folder, **changes):
    content = json.loads((folder / "manifest.json").read_text()) | changes
    del content["sha256"]
    (folder / "manifest.json").write_text(json.dumps(content))


@pytest.mark.parametrize("in_a_run", [False, True])
@pytest.mark.parametrize(
    "name",
    [LOOKALIKE, "log/notes.txt", "manifest.json", "replaced.json", "report.html", "metrics.csv"],
)
def test_a_strangers_file_in_our_places_is_refused_even_with_overwrite(name, in_a_run, old):
    folder = old if in_a_run else old.with_name("new")
    plant(folder / name)
    before = contents(folder)
    with pytest.raises(SurefootError, match=name):
        RunWriter(folder, blank(), overwrite=True)
    assert contents(folder) == before


def test_a_strangers_files_outlive_changes_to_the_run(old):
    planted = [plant(old / name) for name in (LOOKALIKE, "replaced.json", "report.html")]
    surefoot.build_ensemble(old, method="none", calibration_steps=0)
    surefoot.evaluate(old, episodes=1)
    assert all("mine" in path.read_text() for path in planted)
    assert not list((old / "policy").iterdir())


@pytest.mark.parametrize("committed", [False, True])
def test_what_a_crash_left_is_removed_by_the_next_writer(committed, tmp_path):
    with RunWriter(tmp_path / "live", blank()) as writer:
        for value in range(3):
            writer.manifest.resume = writer.store("resume/0", {"x": np.full(1, value)})
            if committed and value < 2:
                writer.commit()
        crashed = shutil.copytree(writer.path, tmp_path / "crashed")
    last = crashed / writer.manifest.resume.path
    last.rename(last.with_name(f".{last.name}.partial"))
    with RunWriter(crashed, None if committed else blank()) as writer:
        writer.commit()
    assert [*(crashed / "resume").iterdir()] == [crashed / f.path for f in writer.manifest.files()]


def test_export_replaces_its_own_graph_alone(old, tmp_path):
    for _ in range(2):
        surefoot.export(old, onnx=tmp_path / "ours.onnx")
    theirs = plant(tmp_path / "theirs.onnx")
    with pytest.raises(SurefootError, match="Surefoot wrote"):
        surefoot.export(old, onnx=theirs)
    assert "mine" in theirs.read_text()


def test_a_commit_syncs_its_folders(tmp_path, monkeypatch):
    synced = []
    with RunWriter(tmp_path, blank()) as writer:
        monkeypatch.setattr(os, "fsync", lambda handle: synced.append(os.fstat(handle)))
        writer.manifest.resume = writer.store("resume/0", {"x": np.ones(1)})
        writer.commit()
    folders = [entry.st_ino for entry in synced if stat.S_ISDIR(entry.st_mode)]
    assert folders == [(tmp_path / "resume").stat().st_ino, tmp_path.stat().st_ino]


def test_without_flock_a_live_writer_holds_the_run_and_a_dead_one_frees_it(old, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", drift.raising(OSError(errno.ENOSYS, "No flock")))
    monkeypatch.setattr(locking, "LEASE_SECONDS", 1.0)
    with RunWriter(old):
        with pytest.raises(SurefootError, match="Another process"):
            RunWriter(old)
        abandoned = shutil.copytree(old, old.with_name("abandoned"))  # nobody renews this lease
    with RunWriter(abandoned) as writer:
        writer.note("taken over")
        writer.commit()
    assert "taken over" in Run(abandoned).manifest.notes


def test_arguments_are_stored_as_salted_digests_and_named_alone(tmp_path):
    def rig(token):
        return gym.make(gym.envs.registration.EnvSpec("Rig-v0", lambda token: Drift()), token=token)

    first, second = (drift.train(rig("hunter2"), tmp_path / name, steps=60) for name in "ab")
    assert not set(first.manifest.variant) & set(second.manifest.variant)
    assert not any(b"hunter2" in data for data in contents(tmp_path).values())
    differs = surefoot.evaluate(first, env=rig("letmein"), episodes=1)["env_differs"]
    assert differs == "This environment differs from the run's in argument token."


def test_a_copy_of_an_old_run_holds_no_argument_and_no_path(old, tmp_path):
    notes = [
        "The run had these arguments and wrappers: key='hunter2'. This environment has: none.",
        "Checkpoint 1 of /home/ann/my runs/a is broken, and was left out. /home/ann/my runs/a/x",
    ]
    results = {"build_notes": notes, "built_from": [{"run": "/home/ann/my runs/a"}]}
    edit(old, variant=["key='hunter2'"], notes=notes, results=results)
    surefoot.export(old, copy=tmp_path / "copy")
    text = (tmp_path / "copy" / "manifest.json").read_text()
    assert not any(word in text for word in ("hunter2", "ann/", "my runs"))
    assert "Checkpoint 1 is broken" in text


def test_a_run_built_from_another_names_it_without_its_place(old, tmp_path):
    (old / Run(old).manifest.checkpoints[0].file.path).write_bytes(b"damaged")
    run = surefoot.build_ensemble(old, method="none", out=tmp_path / "new")
    assert run.manifest.results["built_from"][0]["run"] == "old"
    assert str(tmp_path) not in (run.path / "manifest.json").read_text()


def test_only_absolute_paths_are_cut():
    text = r"See /home/ann/a.pkl, C:\Users\ann\b.pkl, log/0.bin, ns/Env-v0 and https://x.org/y/z."
    assert without_paths(text) == "See a.pkl, b.pkl, log/0.bin, ns/Env-v0 and https://x.org/y/z."


def test_an_old_run_of_a_registered_id_is_told_from_a_changed_one(old):
    env = gym.make("CartPole-v1")
    assert surefoot.evaluate(old, env=env, episodes=1)["env_differs"] is None
    env.unwrapped.kinematics_integrator = "semi-implicit"
    assert "kinematics_integrator" in surefoot.evaluate(old, env=env, episodes=1)["env_differs"]


def test_an_old_run_still_knows_its_own_arguments_once_it_is_rewritten(old):
    task = dataclasses.asdict(Run(old).manifest.task) | {"registered": False}
    edit(old, task=task, variant=["gravity=20", "sutton_barto_reward=True"])

    def differs(gravity, **arguments):
        env = gym.make("CartPole-v1", **arguments)
        env.unwrapped.gravity = gravity
        return surefoot.evaluate(old, env=env, episodes=1)["env_differs"]

    assert differs(20, sutton_barto_reward=True) is None
    assert json.loads((old / "manifest.json").read_text())["format"] == 2
    assert differs(20, sutton_barto_reward=True) is None
    assert "in gravity." in differs(9.8, sutton_barto_reward=True)
    assert "in sutton_barto_reward." in differs(20)
