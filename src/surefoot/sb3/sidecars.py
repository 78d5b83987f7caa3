"""The files around SB3's models: finding them, and reading statistics and replay buffers."""

import mmap
import re
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile, SurefootError
from surefoot.core.parts import MAX_SIZE, Part
from surefoot.core.records import Origin, Transitions, transitions
from surefoot.core.spaces import Spaces
from surefoot.envs import known
from surefoot.envs.simulator import Simulator
from surefoot.sb3.archives import MAX_DATA_BYTES, check_size
from surefoot.sb3.convert import Statistics
from surefoot.sb3.pickles import as_array, as_arrays, as_number, read_pickle, reading
from surefoot.sb3.rows import select

MAX_MODELS = 10_000
_NUMBERED = re.compile(r"(.*)_(\d+)_steps")
_ZOO_CHANGES = r"^\W*(env_wrapper|vec_env_wrapper|frame_stack|env_kwargs)\W+(?!null)\w"
MAX_BUFFER_BYTES = 8 << 30
_MAX_ENVS = 4096


def model_zips(path: Path) -> list[Path]:
    """The model at `path`, with or without its suffix, or every model in that folder."""
    if not path.is_dir():
        return [path if path.exists() or path.suffix == ".zip" else Path(f"{path}.zip")]
    zips = sorted(path.glob("*.zip"))
    if not zips:
        raise SurefootError(
            f"{path} holds no .zip file. Name a saved model, the `save_path` of a "
            "CheckpointCallback, or one RL Zoo run such as logs/ppo/CartPole-v1_1."
        )
    if len(zips) > MAX_MODELS:
        raise BadFile(f"{path} is past the limit of {MAX_MODELS:,} zips. Copy some elsewhere.")
    return zips


def is_numbered(model: Path) -> bool:
    """Whether `CheckpointCallback` wrote this model, in the middle of a step."""
    return _NUMBERED.fullmatch(model.stem) is not None


def sidecar(model: Path, kind: str) -> Path | None:
    """The `vecnormalize` or `replay_buffer` pickle that was saved together with a model.

    A file without a step in its name was saved with the final model, and fits no other.
    """
    folder = model.parent
    if numbered := _NUMBERED.fullmatch(model.stem):
        places = [folder / f"{numbered[1]}_{kind}_{numbered[2]}_steps.pkl"]
    else:
        places = [folder / model.stem / f"{kind}.pkl", folder / f"{model.stem}_{kind}.pkl"]
        finals = (p for p in folder.glob("*.zip") if not is_numbered(p) and p.stem != "best_model")
        if [next(finals, None), next(finals, None)] == [model, None]:
            spellings = kind, kind.replace("vec", "vec_")
            places += [folder / f"{name}.pkl" for name in spellings]
    return next((place for place in places if place.is_file()), None)


def zoo_changes(folder: Path) -> list[str]:
    """The settings by which an RL Zoo run changed its environment.

    Zoo's YAML names Python objects, so it is searched as text and never loaded.
    """
    found = []
    for path in (*folder.glob("*/config.yml"), *folder.glob("*/args.yml")):
        with reading(path):
            check_size(path, MAX_DATA_BYTES)
            entries = re.split(r"\n(?=[- ] - - |\w)", path.read_text("utf-8"))
        found += [match[1] for entry in entries if (match := re.match(_ZOO_CHANGES, entry))]
    return found


class UnusableBuffer(Exception):
    """A sound replay buffer that cannot tell where failures happened. The text says why."""


def read_statistics(path: Path) -> Statistics | None:
    """The observation statistics of a saved `VecNormalize`; None if it scaled rewards alone."""
    with reading(path):
        state = _attributes(path, "VecNormalize", MAX_DATA_BYTES)
        if not state["norm_obs"]:
            return None
        by_key = rms if isinstance(rms := state["obs_rms"], dict) else {None: rms}
        mean_and_variance = {
            key: (as_array(item.state["mean"]), as_array(item.state["var"]))
            for key, item in by_key.items()
        }
        epsilon, limit = as_number(state["epsilon"]), as_number(state["clip_obs"])
        if (
            sum(mean.size + variance.size for mean, variance in mean_and_variance.values())
            > 2 * MAX_SIZE
        ):
            raise BadFile(f"It is past the limit of {MAX_SIZE:,} observed numbers.")
        for mean, variance in mean_and_variance.values():
            if mean.shape != variance.shape:
                raise ValueError("its means and variances differ in shape")
            scales = variance + epsilon
            if not (np.all(np.abs(mean) < 1e38) and np.all((scales > 1e-70) & (scales < 1e70))):
                raise ValueError("its statistics are not finite and positive")
        if not limit > 0:
            raise ValueError("`clip_obs` is not positive")
        return Statistics(mean_and_variance, epsilon, limit)


def read_buffer(path: Path, simulator: Simulator) -> list[Transitions]:
    """A saved replay buffer's rows, oldest first, for each of its environments."""
    with reading(path):
        state = _attributes(path, "ReplayBuffer", MAX_BUFFER_BYTES)
        if not state.get("handle_timeout_termination"):
            raise UnusableBuffer("it does not tell time limits from terminations")
        if simulator.spaces.action.anchored:
            raise UnusableBuffer("it scales actions otherwise than this model does")
        obs, next_obs = (
            _shaped(as_arrays(state[name]), simulator.spaces)
            for name in ("observations", "next_observations")
        )
        action, reward, done, timeout = (
            as_array(state[name]) for name in ("actions", "rewards", "dones", "timeouts")
        )
        (size, count), position, full = reward.shape, as_number(state["pos"]), bool(state["full"])
        if not (0 <= position <= size and count <= _MAX_ENVS):
            raise ValueError("its position or its number of environments is out of range")
        if not count * (size if full else int(position)):
            raise UnusableBuffer("it is empty")
        order = np.roll(np.arange(size), -int(position)) if full else np.arange(int(position))
        each = []
        for index in range(count):
            at, spaces = (order, index), simulator.spaces
            raw, next_raw = select(obs, at), select(next_obs, at)
            ended, cut = done[at] > 0, timeout[at] > 0
            rows = transitions(
                spaces.flatten(raw)[0],
                action[at].reshape(len(order), spaces.action_width),
                reward[at],
                spaces.flatten(next_raw)[0],
                ended & ~cut,
                cut,
                np.zeros(len(order), bool),
                np.zeros(len(order)),
            )
            _check_numbers(rows, spaces.action.categories)
            rows.origin[1:][(rows.obs[1:] != rows.next_obs[:-1]).any(axis=1)] = Origin.RESUMES
            rows.origin[1:][ended[:-1]] = Origin.OWN
            rows.origin[0] = Origin.RESUMES if full else Origin.OWN
            each.append((rows, raw, next_raw))
    # Outside `reading`: an error in the user's rule is not the file's.
    return [rows._replace(failed=_failures(simulator, rows, *raws)) for rows, *raws in each]


def _attributes(path: Path, kind: str, limit: int) -> dict[str, Any]:
    check_size(path, limit)
    # Reading a mapped file never reserves more than the file holds.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        recipe = read_pickle(mapped)
    if not recipe.name.endswith(kind):
        raise BadFile(f"It holds a {recipe.name}, not a {kind}. Name the right file.")
    return recipe.state


def _shaped(obs: Any, spaces: Spaces) -> Any:
    """Buffers give a Discrete observation an axis that the environment's does not have."""

    def fit(values: Array, part: Part) -> Array:
        return values.reshape(*values.shape[:2], *part.shape)

    if isinstance(obs, dict):
        return {part.path[0]: fit(obs[part.path[0]], part) for part in spaces.observation}
    return fit(obs, spaces.observation[0])


def _check_numbers(rows: Transitions, categories: int) -> None:
    if not all(np.isfinite(column).all() for column in rows[:4]):
        raise ValueError("it holds NaN or infinity")
    if categories and not np.isin(rows.action, np.arange(categories)).all():
        raise ValueError("its actions are not this environment's")


class _NoInfo(dict[str, Any]):
    """Stands in for `info`, which buffers do not keep, so that no rule reads it as empty."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise UnusableBuffer("the failure rule reads `info`, which buffers do not keep")

    __getitem__ = __contains__ = __iter__ = __len__ = get = items = keys = values = _refuse


def _failures(simulator: Simulator, rows: Transitions, obs: Any, next_obs: Any) -> Array:
    rule, info = simulator.failure, _NoInfo()
    if rule is None or rule is known.terminated:
        return rows.terminated & (rule is not None)
    if isinstance(rule, known.InnerRule):
        raise UnusableBuffer("failures are judged inside the simulator, which buffers do not show")
    steps = zip(simulator.spaces.to_env(rows.action), rows.reward, rows.terminated, strict=True)
    return np.array(
        [
            bool(rule(select(obs, i), action, float(reward), select(next_obs, i), bool(end), info))
            for i, (action, reward, end) in enumerate(steps)
        ]
    )
