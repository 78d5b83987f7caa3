"""Numbers for other tools: CSV, and TensorBoard's event files."""

import csv
import io
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from surefoot.core.errors import import_extra
from surefoot.runs.files import write_atomically
from surefoot.runs.ownership import is_foreign
from surefoot.runs.run import Run


def as_csv(rows: Sequence[Mapping[str, object]], first: Sequence[str] = ()) -> bytes:
    """Rows under the names of all their single values, after the `first`."""
    names = (k for row in rows for k, value in row.items() if not isinstance(value, list | dict))
    columns, text = list(dict.fromkeys([*first, *names])), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(name)) for name in columns] for row in rows)
    return text.getvalue().encode()


def _inert(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{value}" if risky else value


def write_csv(run: Run) -> None:
    """Write `metrics.csv` in the run: one row for each checkpoint. A user's own is left alone."""
    rows = [{"step": entry.step, **entry.metrics} for entry in run.manifest.checkpoints]
    if not is_foreign(path := run.path / "metrics.csv"):
        write_atomically(path, as_csv(rows, ["step"]))


class LiveMetrics:
    """Keeps `metrics.csv`, and any events under `tensorboard/`, up with a run in training."""

    def __init__(self, tensorboard: bool) -> None:
        self._tensorboard, self._written = tensorboard, 0
        self._events: Any = None

    def update(self, run: Run) -> None:
        """Add the checkpoints that are new. Earlier events are replaced at the first."""
        if not (entries := run.manifest.checkpoints[self._written :]):
            return
        self._written += len(entries)
        write_csv(run)
        if not self._tensorboard:
            return
        self._events = self._events or _open_events(run)
        for entry in entries:
            for name, value in entry.metrics.items():
                if value is not None:
                    self._events.add_scalar(f"train/{name}", value, entry.step)
        self._events.flush()

    def close(self) -> None:
        """Finish the event file."""
        if self._events:
            self._events.close()


def write_events(run: Run) -> None:
    """Write the metrics of a finished run, as TensorBoard events too."""
    with closing(LiveMetrics(tensorboard=True)) as metrics:
        metrics.update(run)


def _open_events(run: Run) -> Any:
    folder = run.path.absolute() / "tensorboard"
    for earlier in folder.glob("events.out.tfevents.*.surefoot"):
        earlier.unlink()
    tensorboard = import_extra("tensorboardX", "tensorboard")
    return tensorboard.SummaryWriter(str(folder), filename_suffix=".surefoot", flush_secs=1)
