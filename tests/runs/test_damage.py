"""A damaged or forged run gives a clear error, runs no code and touches nothing outside itself."""

import copy
import hashlib
import json
import pickle
import random

import numpy as np
import pytest

import surefoot
from surefoot import Run, SurefootError
from surefoot.core.errors import BadFile
from surefoot.runs.files import read_tensors
from surefoot.runs.manifest import Checkpoint, Segment
from surefoot.runs.writer import RunWriter

ODD_VALUES = [None, True, -1, 0, 10**12, 10**30, 0.5, "", "x", "../x", [], [[]], {}, {"a": 1}]


def read_everything(path):
    run = Run(path)
    policies = [surefoot.load(run, name) for name in ("delivered", "last", 0)]
    for policy in policies:
        policy.decide(np.zeros(4))
    return run.summary, run.actors(), run.log(), run.sample(9, np.random.default_rng(0))


def content_of(run):
    """The manifest without its digest, so that edits reach the checks behind it."""
    content = json.loads((run.path / "manifest.json").read_text())
    del content["sha256"]
    return content


def write(run, content):
    (run.path / "manifest.json").write_text(json.dumps(content))


def mutated(tree, rng):
    """A copy of some JSON with one node, at any depth, replaced or removed."""
    node = tree = copy.deepcopy(tree)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85):
            break
        node = node[key]
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = rng.choice(ODD_VALUES)
    return tree


def test_any_file_that_is_cut_flipped_or_missing_is_named(pole_copy):
    rng, manifest = random.Random(0), pole_copy.manifest
    for file in manifest.checkpoints[0].file, manifest.log[0].file, manifest.policy:
        path = pole_copy.path / file.path
        whole = path.read_bytes()
        at = rng.randrange(len(whole))
        for data in b"", whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], None:
            path.unlink() if data is None else path.write_bytes(data)
            with pytest.raises(BadFile, match=path.name):
                read_everything(pole_copy.path)
        path.write_bytes(whole)


def test_no_flipped_or_cut_manifest_passes_as_another(pole_copy):
    rng, path = random.Random(0), pole_copy.path / "manifest.json"
    whole, refused = path.read_bytes(), 0
    for _ in range(300):
        at = rng.randrange(len(whole))
        rest = bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        path.write_bytes(whole[:at] + rest * (rng.random() < 0.8))
        try:
            assert Run(pole_copy.path).manifest == pole_copy.manifest
        except BadFile:
            refused += 1
    assert refused > 250


def test_a_manifest_may_be_reformatted(pole_copy):
    path = pole_copy.path / "manifest.json"
    text = json.dumps(json.loads(path.read_text()), indent=8, sort_keys=True)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert Run(pole_copy.path).manifest == pole_copy.manifest


def test_a_forged_manifest_is_read_or_refused(pole_copy):
    rng, content, refused = random.Random(0), content_of(pole_copy), 0
    for _ in range(400):
        write(pole_copy, mutated(content, rng))
        try:
            read_everything(pole_copy.path)
        except SurefootError:
            refused += 1
    assert refused > 150


def test_a_forged_model_is_read_or_refused(pole_copy):
    rng, refused = random.Random(0), 0
    tensors = read_tensors(pole_copy.path, pole_copy.manifest.policy)
    outline = json.loads(tensors["outline"].tobytes())
    for _ in range(150):
        forged = np.frombuffer(json.dumps(mutated(outline, rng)).encode(), np.uint8)
        with RunWriter(pole_copy) as writer:
            writer.manifest.policy = writer.store("policy/forged", tensors | {"outline": forged})
            writer.commit()
        try:
            assert surefoot.load(pole_copy, "ensemble").predict(np.zeros(4))[0] in (0, 1)
        except BadFile:
            refused += 1
    assert refused > 75


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        (("format",), 3, "Upgrade Surefoot"),
        (("checkpoints", 0, "file", "path"), "../../secret.safetensors", "path"),
        (("checkpoints", 0, "file", "path"), "/log/secret.safetensors", "path"),
        (("checkpoints", 0, "file", "size"), 10**15, "size"),
        (("log", 0, "rows"), 10**9, "more rows"),
        (("spaces", "observation", 0, "shape"), [10**6, 10**6], "shape"),
        (("spaces", "action", "categories"), 10**12, "shape"),
        (("task", "episode_cap"), 10**30, "cap"),
    ],
)
def test_sizes_and_paths_are_checked_on_opening(where, value, message, pole_copy):
    node = content = content_of(pole_copy)
    for key in where[:-1]:
        node = node[key]
    node[where[-1]] = value
    write(pole_copy, content)
    with pytest.raises(BadFile, match=message):
        Run(pole_copy.path)


@pytest.mark.parametrize(
    "change", [{"gamma": 7}, {"steps": None}, {"net_arch": [8192] * 16}, {"net_arch": [3]}]
)
def test_edited_settings_cannot_be_resumed(change, pole_copy):
    content = content_of(pole_copy)
    content["settings"] |= change
    write(pole_copy, content)
    with pytest.raises(SurefootError, match="settings"):
        surefoot.train("CartPole-v1", 700, out=pole_copy.path, resume=True)


def test_a_pickle_with_a_matching_digest_is_not_run(pole_copy, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    content, data = content_of(pole_copy), pickle.dumps(Payload())
    (pole_copy.path / content["policy"]["path"]).write_bytes(data)
    content["policy"] |= {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    write(pole_copy, content)
    with pytest.raises(BadFile, match="no readable safetensors"):
        surefoot.load(pole_copy.path)
    assert not (tmp_path / "ran").exists()


def test_nan_in_a_checkpoint_or_the_log_is_refused(pole_copy):
    checkpoint, segment = pole_copy.manifest.checkpoints[0], pole_copy.manifest.log[0]
    with RunWriter(pole_copy) as writer:

        def spoiled(stem, file, name):
            tensors = read_tensors(writer.path, file)
            return writer.store(stem, tensors | {name: tensors[name] * np.nan})

        bad = spoiled("checkpoints/0", checkpoint.file, "net.weights.0")
        writer.manifest.checkpoints[0] = Checkpoint(checkpoint.step, bad)
        writer.manifest.log[0] = Segment(segment.rows, spoiled("log/0", segment.file, "reward"))
        writer.commit()
    with pytest.raises(BadFile, match="NaN"):
        surefoot.load(pole_copy.path, 0)
    with pytest.raises(BadFile, match="transitions"):
        Run(pole_copy.path).log()


def test_links_lead_no_write_out_of_the_run(pole_copy, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("precious")
    for name in ".odometer", ".manifest.json.partial":
        (pole_copy.path / name).unlink(missing_ok=True)
        (pole_copy.path / name).symlink_to(outside)
    with RunWriter(pole_copy) as writer:
        writer.step_counter.add(1)
        writer.commit()
    assert outside.read_text() == "precious"
    (pole_copy.path / "log").rename(tmp_path / "log")
    (pole_copy.path / "log").symlink_to(tmp_path / "log")
    with pytest.raises(BadFile, match="is a link"):
        RunWriter(pole_copy)
