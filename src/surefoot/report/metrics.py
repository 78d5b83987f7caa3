"""Numbers for other tools: CSV, and TensorBoard's event files."""

import csv
import io
from collections.abc import Mapping, Sequence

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


def write_events(run: Run) -> None:
    """Write the same metrics under `tensorboard/` in the run, in place of earlier ones."""
    tensorboard = import_extra("tensorboardX", "tensorboard")
    folder = run.path.absolute() / "tensorboard"
    for earlier in folder.glob("events.out.tfevents.*.surefoot"):
        earlier.unlink()
    with tensorboard.SummaryWriter(str(folder), filename_suffix=".surefoot") as writer:
        for entry in run.manifest.checkpoints:
            for name, value in entry.metrics.items():
                if value is not None:
                    writer.add_scalar(f"train/{name}", value, entry.step)
