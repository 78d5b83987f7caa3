"""Damaged and hostile SB3 files give a clear error, run no code and reserve little memory."""

import base64
import io
import json
import pickle
import shutil
import struct
import tracemalloc
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from sb3_probes import small
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from surefoot import SurefootError, Task, import_sb3
from surefoot.core.errors import BadFile
from surefoot.envs.task import open_simulator
from surefoot.sb3 import archives
from surefoot.sb3.convert import Snapshot
from surefoot.sb3.pickles import as_array, read_pickle, reading
from surefoot.sb3.sidecars import UnusableBuffer, read_buffer, read_statistics

EDITS = 150
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    normalize = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    model = small("SAC", normalize, buffer_size=10, policy_kwargs={"net_arch": [2]}).learn(16)
    model.save(folder / "model")
    model.save_replay_buffer(folder / "replay_buffer")
    normalize.save(folder / "vecnormalize.pkl")
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "saved"))


def members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return content.getvalue()


def stored():
    return members(Path("model.zip").read_bytes())


def rewrite(changes, compression=zipfile.ZIP_STORED):
    Path("model.zip").write_bytes(zipped(stored() | changes, compression))


def saved_by_torch(weights):
    torch.save(weights, content := io.BytesIO())
    return content.getvalue()


def refused(message):
    tracemalloc.start()
    try:
        with pytest.raises(BadFile, match=message):
            import_sb3("model.zip", "Pendulum-v1", "run")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert not Path("run").exists()


class Hostile:
    def __reduce__(self):
        return open, ("ran", "w")


def with_field(name):
    field = {":serialized:": base64.b64encode(pickle.dumps(Hostile())).decode()}
    return {"data": json.dumps(json.loads(stored()["data"]) | {name: field})}


@pytest.mark.parametrize("place", ["policy.pth", "action_space", "vecnormalize", "replay_buffer"])
def test_hostile_pickles_are_named_and_not_run(place):
    if place == "policy.pth":
        rewrite({place: saved_by_torch({"weight": Hostile()})})
    elif place == "action_space":
        rewrite(with_field(place))
    else:
        Path(f"{place}.pkl").write_bytes(pickle.dumps(Hostile()))
    refused(r"io\.open")
    assert not Path("ran").exists()


def test_pickles_that_are_not_needed_are_not_read():
    rewrite(with_field("lr_schedule"))
    assert import_sb3("model.zip", "Pendulum-v1", "run").rows == 10
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["../outside", "/outside", r"..\outside"])
def test_paths_out_of_the_zip(name):
    rewrite({name: b""})
    refused("points outside")


@pytest.mark.parametrize("name", ["model.zip", "vecnormalize.pkl", "replay_buffer.pkl"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_files_cut_short(name, share):
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(share * len(content))])
    refused(f"{name} is damaged")


def test_bombs():
    entries, zeros = stored(), bytes(40 << 20)
    rewrite({"data": zeros}, zipfile.ZIP_DEFLATED)
    refused("unpacks past the limit")
    honest, small_size = struct.pack("<I", len(zeros)), struct.pack("<I", 100)
    Path("model.zip").write_bytes(Path("model.zip").read_bytes().replace(honest, small_size))
    refused("CRC")
    Path("model.zip").write_bytes(zipped(entries, zipfile.ZIP_BZIP2))
    refused("unusual compression")


def test_sizes_past_the_limits(monkeypatch):
    storage = torch.zeros(1000)
    rewrite({"policy.pth": saved_by_torch({str(i): storage for i in range(100)})})
    monkeypatch.setattr(archives, "MAX_POLICY_BYTES", 100_000)
    refused("past the limit")
    with open("model.zip", "wb") as file:
        file.truncate(archives.MAX_ZIP_BYTES + 1)
    refused("past the limit of 512 MB")


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.zeros(1).expand(10**5, 10**5), "damaged"),
        (torch.zeros(2, 3).T, "not contiguous"),
        (torch.tensor([float("nan")]), "NaN"),
        (torch.zeros(1, dtype=torch.float64), "DoubleStorage"),
    ],
)
def test_tensors_that_sb3_does_not_write(tensor, message):
    rewrite({"policy.pth": saved_by_torch({"actor.mu.weight": tensor})})
    refused(message)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"\x8e" + struct.pack("<Q", 1 << 36), "damaged"),  # bytes of a claimed 64 GB
        (b"Nr" + struct.pack("<I", 1 << 30), "damaged"),  # a huge index into the memo
        (b"})" + b"\x85" * 20_000 + b"Ns", "not text"),  # a key too deep to hash
        (b"N" * 200_001, "past the limit"),
    ],
    ids=["length", "memo", "depth", "count"],
)
def test_pickles_that_would_exhaust_an_unpickler(body, message):
    Path("vecnormalize.pkl").write_bytes(b"\x80\x04" + body + b".")
    refused(message)


def test_newer_and_foreign_zips():
    entries = stored()
    rewrite({"_stable_baselines3_version": "3.0.0"})
    refused("reads 1.x and 2.x")
    Path("model.zip").write_bytes(zipped({k: entries[k] for k in ("data", "policy.pth")}))
    refused("before 1.0 wrote it. Load it with a current SB3")
    del entries["policy.pth"]
    Path("model.zip").write_bytes(zipped(entries))
    refused("no item named 'policy.pth'")


@seeded
@given(
    arrays.arrays(
        st.one_of(arrays.floating_dtypes(), arrays.integer_dtypes(), arrays.boolean_dtypes()),
        arrays.array_shapes(min_dims=0, min_side=0),
    ),
    st.sampled_from("CF"),
    st.integers(3, 5),
)
def test_arrays_read_as_numpy_pickled_them(array, order, protocol):
    content = pickle.dumps(array.copy(order), protocol)
    np.testing.assert_array_equal(as_array(read_pickle(io.BytesIO(content))), array)


@seeded
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary(),
        lambda inner: (
            st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.just("k"), inner)
        ),
    ),
    st.integers(3, 5),
)
def test_plain_data_reads_as_python_pickled_it(value, protocol):
    assert read_pickle(io.BytesIO(pickle.dumps([value, value], protocol))) == [value, value]


def mutated(content, rng):
    content = bytearray(content)
    for at in rng.integers(len(content), size=rng.integers(1, 4)):
        content[at : at + rng.choice([1, 1, 1, 0, 4])] = rng.bytes(1)
    return bytes(content)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["zip", "data", "weights", "vecnormalize", "replay_buffer"])
def test_any_edit_is_read_or_refused_clearly(target):
    rng, entries, path = np.random.default_rng(0), stored(), Path("edited")
    inner, data, refusals = members(entries["policy.pth"]), json.loads(entries["data"]), 0
    odd = [None, -1, 1e400, "x", [], {}, [[]], {":serialized:": 5}, {"__module__": []}, 10**400]

    def edited():
        if target == "zip":
            content = zipped(entries)
            return content[:-600] + mutated(content[-600:], rng)  # the directory has no checksum
        if target == "data":
            change = {rng.choice(list(data)): odd[rng.integers(len(odd))] for _ in range(3)}
            return zipped(entries | {"data": json.dumps(data | change)})
        if target == "weights":
            change = {"archive/data.pkl": mutated(inner["archive/data.pkl"], rng)}
            return zipped(entries | {"policy.pth": zipped(inner | change)})
        return mutated(Path(f"{target}.pkl").read_bytes(), rng)

    def read(simulator):
        if target == "vecnormalize":
            return read_statistics(path)
        if target == "replay_buffer":
            with suppress(UnusableBuffer):
                read_buffer(path, simulator)
            return None
        design, tensors = (
            archives.read_saved(path, simulator.spaces).design,
            archives.read_weights(path),
        )
        with reading(path):
            actor = Snapshot(design, tensors, None, simulator.spaces).actor()
        assert actor(np.zeros((1, 3), np.float32)).shape == (1, 1)
        return None

    with closing(open_simulator(Task("Pendulum-v1"))) as simulator:
        for _ in range(EDITS):
            path.write_bytes(edited())
            try:
                read(simulator)
            except SurefootError:
                refusals += 1
    assert refusals > EDITS / 10
