"""Reading SB3's model zips without PyTorch. Sizes are checked before anything is unpacked."""

import base64
import io
import json
import math
import zipfile
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile, SurefootError
from surefoot.core.spaces import Spaces
from surefoot.sb3.convert import DEFAULT_GAMMA, Design, read_design
from surefoot.sb3.pickles import Recipe, as_array, as_arrays, as_shape, read_pickle, reading

MAX_ZIP_BYTES = 512 << 20
MAX_POLICY_BYTES = 128 << 20
MAX_DATA_BYTES = 16 << 20
_MAX_TENSORS = 1000
_MAX_STEPS = 10**9


@dataclass(frozen=True)
class Saved:
    """What a model's zip says about it, apart from its weights."""

    path: Path
    version: str
    algo: str
    design: Design
    gamma: float
    steps: int
    session: str  # the same for all models saved in one call of `learn`
    session_steps: int
    last_obs: Array  # as the model saw it, flat; None if it never saw one
    last_original_obs: Array


def read_saved(path: Path, spaces: Spaces) -> Saved:
    """A zip's description, checked against the environment's spaces."""
    with reading(path), _open(path) as archive:
        _check_age(archive.namelist())
        data = json.loads(_member(archive, "data", MAX_DATA_BYTES))
        version = _member(archive, "_stable_baselines3_version", 64).decode().strip()
        if int(version.split(".")[0]) > 2:
            raise BadFile(f"SB3 {version} wrote it, and Surefoot reads 1.x and 2.x. Upgrade it.")
        kwargs, keys = data.get("policy_kwargs") or {}, _keys(data["observation_space"])
        design = read_design(data["policy_class"], kwargs, bool(data.get("use_sde")), keys)
        _check_actions(_unpickled(data["action_space"]), spaces)
        steps, gamma = int(data["num_timesteps"]), float(data.get("gamma", DEFAULT_GAMMA))
        earlier = int(data.get("_num_timesteps_at_start", 0))
        if not (0 <= earlier <= steps <= _MAX_STEPS and 0 <= gamma <= 1):
            raise ValueError("`num_timesteps` or `gamma` is out of range")
        last, original = (
            _observations(data.get(name), spaces) for name in ("_last_obs", "_last_original_obs")
        )
        session, algo = str(data.get("start_time")), _algo(design, data)
        return Saved(
            path, version, algo, design, gamma, steps, session, steps - earlier, last, original
        )


def read_weights(path: Path) -> dict[str, Array]:
    """The tensors of a zip's `policy.pth`, which is a zip itself."""
    with reading(path), _open(path) as archive:
        content = _member(archive, "policy.pth", MAX_POLICY_BYTES)
        if content.startswith(b"\x80"):
            raise BadFile("PyTorch older than 1.6 wrote it. Load and save it again with SB3.")
        with _checked(zipfile.ZipFile(io.BytesIO(content))) as inner:
            root = inner.namelist()[0].partition("/")[0]
            order = f"{root}/byteorder"
            big = order in inner.namelist() and _member(inner, order, 16) == b"big"
            recipes = read_pickle(io.BytesIO(_member(inner, f"{root}/data.pkl", MAX_DATA_BYTES)))
            if len(recipes) > _MAX_TENSORS:
                raise BadFile(f"It is past the limit of {_MAX_TENSORS:,} tensors.")
            tensors, room = {}, MAX_POLICY_BYTES
            for name, recipe in recipes.items():
                (_, _, key, *_), offset, shape, strides, *_ = recipe.arguments
                storage = _member(inner, "/".join([root, "data", key]), room)
                room -= len(storage)  # each time, for many tensors may name one storage
                values = np.frombuffer(storage, ">f4" if big else "<f4")
                tensors[name] = _tensor(values, as_shape([offset])[0], as_shape(shape), strides)
            return tensors


def check_size(path: Path, limit: int) -> None:
    """Refuse what is no plain file, or too large a one."""
    if not path.is_file():
        raise BadFile("There is no such file. Check the path.")
    if path.stat().st_size > limit:
        raise BadFile(f"It is past the limit of {limit >> 20:,} MB.")


def _check_age(names: list[str]) -> None:
    if "parameter_list" in names:
        raise BadFile("The TensorFlow Stable Baselines wrote it. Surefoot reads SB3's models.")
    if "policy.pth" in names and "_stable_baselines3_version" not in names:
        raise BadFile(
            "An SB3 from before 1.0 wrote it. Load it with a current SB3, and save it again: "
            "SAC.load('old.zip').save('new.zip'), with its own algorithm for SAC."
        )


def _open(path: Path) -> zipfile.ZipFile:
    check_size(path, MAX_ZIP_BYTES)
    # In memory, a wild offset is a ValueError like any other damage, and no OSError.
    return _checked(zipfile.ZipFile(io.BytesIO(path.read_bytes())))


def _checked(archive: zipfile.ZipFile) -> zipfile.ZipFile:
    for name in archive.namelist():
        if (place := PureWindowsPath(name)).anchor or ".." in place.parts:
            raise BadFile(f"Its entry {name[:100]!r} points outside it, so SB3 did not write it.")
    return archive


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    entry = archive.getinfo(name)
    if entry.file_size > limit:
        raise BadFile(f"Its entry {name!r} unpacks past the limit of {limit:,} bytes.")
    # Only with these two does `zipfile` stop unpacking at the size that was asked for.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadFile(f"Its entry {name!r} has an unusual compression. Zip it with deflate.")
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)


def _tensor(values: Array, offset: int, shape: tuple[int, ...], strides: Any) -> Array:
    tensor = values[offset : offset + math.prod(shape)].reshape(shape)
    for size, step, stride in zip(shape, tensor.strides, as_shape(strides), strict=True):
        if size > 1 and step != stride * tensor.itemsize:
            raise ValueError("a tensor is not contiguous")
    if not np.isfinite(tensor).all():
        raise BadFile("Its weights hold NaN or infinity: the learner diverged. Leave it out.")
    return tensor


def _unpickled(entry: dict[str, Any]) -> Any:
    return read_pickle(io.BytesIO(base64.b64decode(entry[":serialized:"])))


def _keys(space: dict[str, Any]) -> list[str]:
    """The keys of a saved Dict space. Spaces that are equal may order them differently."""
    return list(_unpickled(space).state["spaces"]) if "spaces" in space else []


def _observations(entry: Any, spaces: Spaces) -> Array:
    if entry is None:
        return None
    values = as_arrays(_unpickled(entry))
    try:
        return spaces.flatten(values)[0]
    except SurefootError as error:
        raise _other_spaces("observations") from error


def _check_actions(recipe: Recipe, spaces: Spaces) -> None:
    """The printed copies of the bounds are rounded, so the pickled ones are compared."""
    space, nvec = recipe.state, spaces.action.nvec
    counts = tuple(as_array(space["nvec"]).ravel().tolist()) if "nvec" in space else ()
    if recipe.name.endswith("MultiBinary"):  # how many entries it has shows in the network
        counts = (2,) * (len(nvec) or 1)
    if counts != nvec or spaces.discrete != ("n" in space or "nvec" in space):
        raise _other_spaces("actions")
    for name in () if spaces.discrete else ("low", "high"):
        saved, live = as_array(space[name]).ravel(), getattr(spaces.action, name)
        if len(saved) != len(live) or not np.allclose(saved, live, rtol=1e-6, atol=0):
            raise _other_spaces("action bounds")


def _other_spaces(what: str) -> SurefootError:
    return SurefootError(
        f"The model's {what} differ from this environment's. "
        "Name the environment with the wrappers that the model trained with."
    )


def _algo(design: Design, data: dict[str, Any]) -> str:
    """Algorithms that share a policy class differ in their settings."""
    if design.family == "on-policy":
        return "ppo" if "clip_range" in data else "trpo" if "cg_max_steps" in data else "a2c"
    if (module := data["policy_class"]["__module__"]).startswith("sb3_contrib."):
        return module.split(".")[1]
    plain = data.get("policy_delay") == 1 and not data.get("target_noise_clip")
    return "ddpg" if design.family == "td3" and plain else design.family
