"""The folder in which sweeps keep runs and measurements, and workers' copies of parts of it."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from surefoot.core.errors import SurefootError
from surefoot.experiments.trials import Job, Training, TrialSpec
from surefoot.report.privacy import arguments_of, shareable
from surefoot.runs.files import write_atomically
from surefoot.runs.manifest import NAME

Outcome = dict[str, Any]
"""A trial's measurements, or `{"error": text}`."""
Changes = dict[str, bytes | None]
"""Files' contents by their place in the store. None stands for a file that is gone."""


class Store:
    """One folder for each training run, with everything that was built on it or measured."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, name: str) -> Outcome | None:
        """A stored record. One that is damaged is missing, and so is made again."""
        try:
            return msgspec.json.decode((self.path / name).read_bytes(), type=dict)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            return None

    def write(self, name: str, record: Outcome) -> None:
        """Keep a record."""
        write_atomically(self.path / name, msgspec.json.encode(record))

    def remember(self, name: str, make: Callable[[], Mapping[str, Any]]) -> Outcome:
        """A record, which is made only if it is missing."""
        record = self.read(name)
        if record is None:
            self.write(name, record := dict(make()))
        return record

    def is_done(self, trial: TrialSpec) -> bool:
        """Whether a trial has a result. A failed one is tried again."""
        outcome = self.read(trial.record)
        return outcome is not None and "error" not in outcome

    def fail(self, trials: Iterable[TrialSpec], error: BaseException) -> None:
        """Record an error for each trial that has no result."""
        kind = "" if isinstance(error, SurefootError) else f"{type(error).__name__}: "
        for trial in trials:
            if not self.is_done(trial):
                self.write(trial.record, {"error": error_text(trial, f"{kind}{error}")})


def error_text(trial: TrialSpec | Training, text: str) -> str:
    """An error's message as a sweep may keep it."""
    return shareable(text, arguments_of(trial.task["env"]))


class Mirror:
    """Watches the files of a job's runs in one store."""

    def __init__(self, path: Path, job: Job) -> None:
        self._path, self._job = path, job
        self._seen: dict[str, tuple[int, int, int]] = {}

    def changes(self) -> Changes:
        """What has changed since the last call, which at first is everything."""
        now = {}
        for run in self._job.trainings:
            for path in (self._path / run.folder).rglob("*"):
                if path.is_file() and not path.match(".lock*") and path.suffix != ".partial":
                    stat = path.stat()
                    name = path.relative_to(self._path).as_posix()
                    now[name] = stat.st_ino, stat.st_size, stat.st_mtime_ns
        new = {n: (self._path / n).read_bytes() for n in now if now[n] != self._seen.get(n)}
        gone, self._seen = self._seen.keys() - now.keys(), now
        return {**new, **dict.fromkeys(gone)}


def apply(path: Path, changes: Changes) -> None:
    """Write each file after those that it vouches for, and only then delete any."""
    for name in sorted(
        changes, key=lambda n: (changes[n] is None, n.endswith(".json"), NAME not in n)
    ):
        if not (path / name).resolve().is_relative_to(path.resolve()):
            raise SurefootError(f"A worker sent {name!r}, which lies outside the sweep.")
        if (data := changes[name]) is None:
            (path / name).unlink(missing_ok=True)
        else:
            write_atomically(path / name, data)
