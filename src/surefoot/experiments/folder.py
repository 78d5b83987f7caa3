"""A sweep's own folder: which files in it are ours, and which runs it has used."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from surefoot.core.errors import SurefootError
from surefoot.experiments.planning import Group
from surefoot.experiments.store import Store
from surefoot.experiments.trials import Names
from surefoot.report.page import is_replaceable
from surefoot.report.schema import RESULTS
from surefoot.runs.files import write_atomically
from surefoot.runs.manifest import NAME

_MARK = ".sweep"  # for each method as it was asked for, the names that it has had, newest first
_BEGINNINGS = {
    RESULTS: b'{\n  "format": 1,\n  "title": ',
    "trials.json": b'[\n  {\n    "env": ',
    "results.csv": b"env,method,planned,finished,",
    "trials.csv": b"env,method,seed,",
    "noise.csv": b"env,method,kind,top_level,",
}


def is_ours(path: Path) -> bool:
    """Whether one of a sweep's files is absent, or there because a sweep wrote it."""
    if not path.exists():
        return True
    if not (path.is_file() and path.with_name(_MARK).exists()):
        return False
    if path.name not in _BEGINNINGS:
        return is_replaceable(path)
    with path.open("rb") as file:
        head = file.read(len(_BEGINNINGS[path.name]))
    return head == b"[]" or _BEGINNINGS[path.name].startswith(head)


def claim_folder(folder: Path, groups: Mapping[str, Group]) -> None:
    """Mark a folder as a sweep's, unless the results would replace files of another origin."""
    if (folder / NAME).exists() or folder.is_file():
        raise SurefootError(f"{folder} is a file or a run. Name another folder for the sweep.")
    noisy = any(trial.measure.noise for g in groups.values() for trial, _ in g.methods.values())
    names = [name for name in (*_BEGINNINGS, "report.html") if noisy or name != "noise.csv"]
    if clashes := ", ".join(name for name in names if not is_ours(folder / name)):
        raise SurefootError(
            f"The results would replace {clashes} in {folder}, which no sweep wrote. "
            "Name another folder, or move that away."
        )
    if not (folder / _MARK).exists():
        write_atomically(folder / _MARK, b"")


def remember_names(folder: Path, groups: Mapping[str, Group]) -> None:
    """Note where these methods' runs go, so that other code or defaults can still find them."""
    known = _known_names(folder)
    for trial, _ in (entry for group in groups.values() for entry in group.methods.values()):
        known[trial.request] = list(dict.fromkeys([trial.names, *known.get(trial.request, ())]))
    write_atomically(folder / _MARK, msgspec.json.encode(known))


def as_stored(
    folder: Path, groups: Mapping[str, Group], store: Store
) -> tuple[dict[str, Group], list[str]]:
    """The groups, with each method that this code has not run led to its newest earlier runs.

    Returns a note on those methods too. One method's seeds never come from different code.
    """
    known, found, notes = _known_names(folder), {}, []
    for env, group in groups.items():
        methods = dict(group.methods)
        for method, (first, seeds) in group.methods.items():
            for names in (first.names, *known.get(first.request, ()), first.format1_names):
                renamed = {method: (first.named(names), seeds)}
                trials = replace(group, methods=renamed).trials(method)
                if any((store.path / trial.trainings[0].folder).exists() for trial in trials):
                    methods |= renamed
                    break
        found[env] = replace(group, methods=methods)
        if earlier := [m for m, (t, _) in methods.items() if t != group.methods[m][0]]:
            notes.append(
                f"{env}: the results of {', '.join(earlier)} come from earlier code. "
                "Running the sweep makes them anew."
            )
    return found, notes


def _known_names(folder: Path) -> dict[str, list[Names]]:
    try:
        return msgspec.json.decode((folder / _MARK).read_bytes(), type=dict[str, list[Names]])
    except msgspec.DecodeError:  # it is empty in format 1
        return {}
