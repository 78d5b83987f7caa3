"""The folder in which sweeps keep runs and measurements, and its transport to other machines."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from surefoot.core.errors import SurefootError
from surefoot.experiments.trials import Job, Trial
from surefoot.runs.files import write_atomically
from surefoot.runs.manifest import NAME

Outcome = dict[str, Any]
"""A trial's measurements, or `{"error": text}`."""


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

    def remember(self, name: str, make: Callable[[], Outcome]) -> Outcome:
        """A record, which is made only if it is missing."""
        record = self.read(name)
        if record is None:
            self.write(name, record := make())
        return record

    def is_done(self, trial: Trial) -> bool:
        """Whether a trial has a result. A failed one is tried again."""
        outcome = self.read(trial.record)
        return outcome is not None and "error" not in outcome

    def fail(self, trials: Iterable[Trial], error: BaseException) -> None:
        """Record an error for each trial that has no result."""
        kind = "" if isinstance(error, SurefootError) else f"{type(error).__name__}: "
        for trial in trials:
            if not self.is_done(trial):
                self.write(trial.record, {"error": f"{kind}{error}"})

    def pack(self, job: Job) -> dict[str, bytes]:
        """The files of a job's runs."""
        paths = (path for run in job.trainings for path in (self.path / run.folder).rglob("[!.]*"))
        return {p.relative_to(self.path).as_posix(): p.read_bytes() for p in paths if p.is_file()}

    def unpack(self, files: dict[str, bytes]) -> None:
        """Write packed files, each after those that it vouches for."""
        for name in sorted(files, key=lambda name: (name.endswith(".json"), NAME not in name)):
            if not (self.path / name).resolve().is_relative_to(self.path.resolve()):
                raise SurefootError(f"A worker sent {name!r}, which lies outside the sweep.")
            write_atomically(self.path / name, files[name])
