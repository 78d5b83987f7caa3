"""Telling the pages and tables that Surefoot wrote from a user's files of the same name."""

import os
import re
from pathlib import Path

DERIVED = ("report.html", "metrics.csv")
_PAGE = "· Surefoot</title>".encode()
_TABLE = re.compile(rb"step(,episodes,episode_return,.*|,num_timesteps)?\r\n")


def is_foreign(path: Path) -> bool:
    """Whether something lies at `path` that is no report or table of metrics of ours."""
    if not path.is_file():
        return os.path.lexists(path)
    with path.open("rb") as file:
        head = file.read(4096)
    return not (_TABLE.match(head) if path.suffix == ".csv" else _PAGE in head)


def remove_derived(folder: Path) -> None:
    """Remove a run's report and metrics, once they describe another run."""
    for name in DERIVED:
        if not is_foreign(folder / name):
            (folder / name).unlink(missing_ok=True)
