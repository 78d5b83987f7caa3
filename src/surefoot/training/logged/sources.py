"""Telling the kinds of source apart, and joining their rows."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Union

from surefoot.core.errors import BadFile, SurefootError
from surefoot.core.records import Transitions, join
from surefoot.envs.simulator import Simulator
from surefoot.runs.manifest import NAME
from surefoot.runs.run import Run
from surefoot.training.logged import datasets
from surefoot.training.logged.csv_files import read_csv
from surefoot.training.logged.earlier_runs import read_run
from surefoot.training.logged.rows import check_size, completed

if TYPE_CHECKING:
    from minari import MinariDataset

Source = Union[str, os.PathLike[str], "MinariDataset"]
Data = Source | Sequence[Source]
_KINDS = "a CSV file, a run, or a Minari dataset"


def read_logged(data: Data, simulator: Simulator) -> Transitions:
    """The rows of one source or several, as the simulator would have logged them.

    The simulator takes no step. Its spaces must be final: centred, and with their recent actions.
    """
    sources = data if isinstance(data, list | tuple) else [data]
    if not sources:
        raise SurefootError(f"`data` is an empty list. Name {_KINDS}.")
    each: list[Transitions] = []
    for source in sources:
        each.append(completed(_read(source, simulator), simulator.spaces))
        check_size(sum(len(rows.obs) for rows in each), simulator.spaces, "`data`")
    return each[0] if len(each) == 1 else join(each)


def _read(source: object, simulator: Simulator) -> Transitions:
    if isinstance(source, Run):
        return read_run(source, simulator)
    if datasets.is_dataset(source):
        return datasets.read_dataset(source, simulator)
    if not isinstance(source, str | os.PathLike):
        raise SurefootError(
            f"`data` takes {_KINDS}, but got a {type(source).__name__}. Save a table as a CSV "
            "file, and pass its path."
        )
    path = Path(source).expanduser()
    try:
        if path.is_file():
            return read_csv(path, simulator)
        if (path / NAME).is_file():
            return read_run(Run(path), simulator)
        if folder := datasets.find(path):
            return datasets.read_dataset(datasets.opened(folder), simulator)
    except OSError as error:
        raise BadFile(f"{path} could not be read: {error}") from error
    if path.is_dir():
        raise BadFile(
            f"The folder {path} is neither a run nor a Minari dataset. For CSV files inside it, "
            "list each one."
        )
    raise BadFile(
        f"{path} is no file or folder, nor the id of a Minari dataset in {datasets.home()}. "
        f"Name {_KINDS}. Nothing is downloaded for you: `minari download ID` does that."
    )
