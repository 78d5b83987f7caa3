"""The folder in which sweeps keep runs and measurements."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from surefoot.core.errors import SurefootError
from surefoot.experiments.trials import Trial
from surefoot.report.privacy import arguments_of, shareable
from surefoot.runs.files import write_atomically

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
                self.write(trial.record, {"error": error_text(trial, f"{kind}{error}")})


def error_text(trial: Trial, text: str) -> str:
    """An error's message as a sweep may keep it."""
    return shareable(text, arguments_of(trial.task["env"]))
