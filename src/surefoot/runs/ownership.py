"""Which files are Surefoot's: those that its manifests or journals list, and its own pages."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from surefoot.core.errors import BadFile, SurefootError
from surefoot.runs.files import partial_path
from surefoot.runs.manifest import FILE_PATTERN, NAME, read_manifest

DERIVED = ("report.html", "metrics.csv")
_PAGE = "· Surefoot</title>".encode()
_TABLE = re.compile(rb"step(,episodes,episode_return,.*|,num_timesteps)?\r\n")
FOLDERS = ("checkpoints", "log", "policy", "resume")
REPLACED = "replaced.json"  # the manifest of an overwritten run, until its successor is trained
WRITTEN = ".written"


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


class Written:
    """The journal of array files that a crash could leave unlisted. A name precedes its file."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / WRITTEN
        text = self._path.read_text("ascii", "replace") if self._path.is_file() else ""
        self.names = {name for name in text.split() if re.match(FILE_PATTERN, name)}

    def add(self, names: Iterable[str]) -> None:
        """Enter files that are about to be written, or to leave a manifest."""
        if new := set(names) - self.names:
            with self._path.open("a") as file:
                file.writelines(f"\n{name}" for name in new)
            self.names |= new

    def delete(self, names: Iterable[str]) -> None:
        """Delete entered files, whole or half written."""
        for name in self.names.intersection(names):
            for path in (self._folder / name, partial_path(self._folder / name)):
                path.unlink(missing_ok=True)
            self.names.remove(name)

    def settle(self, listed: set[str]) -> None:
        """Delete all that is not `listed`, and then the journal."""
        self.delete(self.names - listed)
        self._path.unlink(missing_ok=True)


def listed_in(folder: Path, name: str) -> set[str] | None:
    """The files that a manifest lists. None if there is no manifest of ours by that name."""
    try:
        return {file.path for file in read_manifest(folder, name).files()}
    except BadFile:
        return None


def check_free(path: Path, overwrite: bool = False) -> None:
    """Refuse a folder in which a new run would destroy something."""
    if path.exists() and not path.is_dir():
        raise SurefootError(f"{path} is a file. Name a folder for the run.")
    listed = listed_in(path, NAME)
    if listed is not None and not overwrite:
        raise SurefootError(
            f"{path} already holds a run. Name another folder, or replace it with "
            "--overwrite. `train` can also go on with it: --resume."
        )
    # Listed before the manifests are read, as a live writer enters a file before it writes it.
    inside = [f"{name}/{entry.name}" for name in FOLDERS for entry in (path / name).glob("[!.]*")]
    own = Written(path).names.union(*(listed_in(path, name) or () for name in (NAME, REPLACED)))
    strangers = [name for name in inside if name not in own and os.path.lexists(path / name)]
    strangers += [name for name in FOLDERS if (path / name).is_file()]
    if listed is None:
        if (path / NAME).exists():
            raise SurefootError(
                f"{path / NAME} is no manifest that this Surefoot can read, so nothing in that "
                "folder is replaced. Name another folder, or remove this one yourself."
            )
        beside = (*path.glob("[!.]*"), *path.glob(".journal"))
        strangers += [entry.name for entry in beside if entry.name not in FOLDERS]
    else:
        strangers += [name for name in DERIVED if is_foreign(path / name)]
        if (path / REPLACED).exists() and listed_in(path, REPLACED) is None:
            strangers.append(REPLACED)
    if strangers:
        raise SurefootError(
            f"{path} holds other files, such as {strangers[0]}. Move them away, or name a new or "
            "empty folder."
        )
