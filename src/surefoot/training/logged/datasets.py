"""Minari datasets that are on this machine."""

import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.discrete import MASKS
from surefoot.core.errors import BadFile, SurefootError, import_extra
from surefoot.core.records import Origin, Transitions, join, transitions
from surefoot.envs.identity.parameters import OF_THE_DISPLAY, is_incidental
from surefoot.envs.simulator import Simulator
from surefoot.envs.spaces import describe
from surefoot.training.logged.failures import failures, info_reader
from surefoot.training.logged.rows import (
    Place,
    check_finite,
    check_size,
    check_task,
    flat_observations,
    policy_actions,
    width,
    with_mask,
)


def is_dataset(source: object) -> bool:
    """Whether it is a `MinariDataset`. Minari is not imported to find out."""
    return "minari" in sys.modules and isinstance(source, sys.modules["minari"].MinariDataset)


def home() -> Path:
    """Where Minari keeps datasets. Its own function for this would create the folder."""
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()


def find(path: Path) -> Path | None:
    """The folder with a dataset's files, given that folder, its parent or the dataset's id."""
    folders = (path, path / "data", home() / path / "data")
    return next((folder for folder in folders if (folder / "metadata.json").is_file()), None)


def opened(folder: Path) -> Any:
    """The dataset in a folder."""
    minari = import_extra("minari", "minari")
    with _reading(folder):
        stored = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        if not {"observation_space", "action_space"} <= stored.keys():
            raise BadFile(
                f"{folder} does not state its spaces, and Minari would run code that it names to "
                "find them. If you trust it, open it with Minari and pass the dataset itself."
            )
        return minari.MinariDataset(folder)


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except SurefootError:
        raise
    except (OSError, ValueError, LookupError, AssertionError, ImportError) as error:
        raise BadFile(f"Minari could not read {name}: {error!r}") from error


def read_dataset(dataset: Any, simulator: Simulator) -> Transitions:
    """Its episodes, one after another."""
    name, spec = f"the dataset {dataset.id}", dataset.env_spec
    subject = f"The dataset {dataset.id}"
    theirs = describe(dataset.observation_space, dataset.action_space)
    check_task(subject, spec and spec.name, theirs, simulator)
    if spec and (other := _other_arguments(spec, simulator.base)):
        raise BadFile(
            f"{subject} was logged on another plant, which differs in {', '.join(other)}. "
            "Make the environment with the dataset's arguments, or pass this one's own data."
        )
    check_size(dataset.total_steps, simulator.spaces, subject)
    each = []
    for episode in _episodes(dataset, name):
        rows = _rows(episode, simulator, f"{subject}, episode {episode.id}")
        failed = failures(rows, simulator, name, info_reader(episode.infos))
        each.append(rows._replace(failed=failed))
    return join(each)


def _episodes(dataset: Any, name: str) -> Iterator[Any]:
    with _reading(name):
        yield from filter(len, dataset.iterate_episodes())


def _other_arguments(spec: Any, base: Any) -> list[str]:
    """The numbers and switches with which the same id was made otherwise."""
    if not base.spec or base.spec.id != spec.id:
        return []
    defaults = {name: p.default for name, p in inspect.signature(type(base)).parameters.items()}
    ours, theirs = defaults | base.spec.kwargs, defaults | spec.kwargs
    return [
        name
        for name in sorted(ours.keys() & theirs.keys())
        if all(isinstance(side[name], int | float) for side in (ours, theirs))
        and ours[name] != theirs[name]
        and not (is_incidental(name) or name.startswith(OF_THE_DISPLAY))
    ]


def _rows(episode: Any, simulator: Simulator, name: str) -> Transitions:
    def place(what: str) -> Place:
        return lambda row, column: f"{name}, step {row:,}, {what.format(column)}"

    def table(values: Any, rows: int, columns: int) -> Array:
        if np.size(values) != rows * columns:
            raise BadFile(
                f"{name} has {steps:,} rewards, but not as many actions and ends, and one "
                "observation more. Write the dataset again."
            )
        return np.asarray(values, np.float64).reshape(rows, columns)

    spaces, steps = simulator.spaces, len(episode)
    parts = spaces.observation
    seen = np.hstack([table(p.within(episode.observations), steps + 1, width(p)) for p in parts])
    obs = flat_observations(seen, spaces, place("observation[{}]"))
    infos = episode.infos if spaces.masked and episode.infos else {}
    masks = (spaces.read_mask(np.asarray(infos[key]), steps + 1) for key in MASKS if key in infos)
    obs = with_mask(obs, spaces, next(masks, None))
    taken = table(episode.actions, steps, width(spaces.action))
    actions = policy_actions(taken, spaces, place("action[{}]"))
    columns = episode.rewards, episode.terminations, episode.truncations
    reward, terminated, truncated = (table(column, steps, 1)[:, 0] for column in columns)
    check_finite(reward, place("reward"))
    rows = transitions(obs[:-1], actions, reward, obs[1:], terminated, truncated, terminated)
    rows.origin[0] = Origin.OWN
    rows.origin[1:][(rows.terminated | rows.truncated)[:-1]] = Origin.RESUMES
    return rows
