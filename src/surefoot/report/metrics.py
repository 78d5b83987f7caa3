"""Training metrics for other tools: CSV, and TensorBoard's event files."""

import csv
import io

from surefoot.core.errors import import_extra
from surefoot.runs.derived import is_foreign
from surefoot.runs.files import write_atomically
from surefoot.runs.run import Run


def write_csv(run: Run) -> None:
    """Write `metrics.csv` in the run: one row for each checkpoint. A user's own is left alone."""
    checkpoints = run.manifest.checkpoints
    names = list(dict.fromkeys(name for entry in checkpoints for name in entry.metrics))
    text = io.StringIO()
    writer = csv.writer(text)
    # A spreadsheet would run a name that begins like a formula.
    writer.writerow(["step", *(name if name[:1].isalnum() else f"'{name}" for name in names)])
    writer.writerows([entry.step, *map(entry.metrics.get, names)] for entry in checkpoints)
    if not is_foreign(path := run.path / "metrics.csv"):
        write_atomically(path, text.getvalue().encode())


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
