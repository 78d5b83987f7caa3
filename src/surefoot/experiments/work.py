"""What a worker does with a job: train what is missing, then measure."""

import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import filelock

from surefoot.core.progress import silent
from surefoot.envs.task import Task
from surefoot.experiments.measuring import measure
from surefoot.experiments.store import Store
from surefoot.experiments.trials import Job, Training
from surefoot.runs.manifest import NAME
from surefoot.training.train import train_seeds


def work(job: Job, path: Path) -> None:
    """Do a job in the store at `path`. A trial that raises is recorded, and stops no other."""
    store = Store(path)
    with ExitStack() as stack:
        for folder in sorted(run.folder for run in job.trainings):
            # Another sweep in this folder may be making the same run: wait, and use that.
            stack.enter_context(filelock.FileLock(path / folder / ".lock"))
        _train_in_batches(store, job.trainings)
        errors: dict[str, BaseException] = {}
        for run in job.trainings:
            try:
                if store.read(f"{run.folder}/training.json") is None:
                    _train(store, [run])
            except (Exception, SystemExit) as error:
                errors[run.folder] = error
        for trial in job.trials:
            if causes := [errors[run.folder] for run in trial.trainings if run.folder in errors]:
                store.fail([trial], causes[0])
            elif not store.is_done(trial):
                try:
                    store.write(trial.record, measure(store, trial))
                except (Exception, SystemExit) as error:
                    store.fail([trial], error)


def work_elsewhere(job: Job, files: dict[str, bytes]) -> dict[str, bytes]:
    """Do a job with no shared file system: take what exists of its runs, and return what is new."""
    with tempfile.TemporaryDirectory(prefix="surefoot-") as folder:
        store = Store(Path(folder))
        store.unpack(files)
        work(job, store.path)
        return {name: data for name, data in store.pack(job).items() if files.get(name) != data}


def _train_in_batches(store: Store, runs: list[Training]) -> None:
    batches = defaultdict(list)
    for run in runs:
        if run.compiled and not _begun(store, run):
            batches[run.recipe].append(run)
    for batch in batches.values():
        if len(batch) > 1:
            with suppress(Exception):  # each then goes on alone, and only the faulty one fails
                _train(store, batch)


def _train(store: Store, runs: list[Training]) -> None:
    first, resuming = runs[0], _begun(store, runs[0])
    outs, seeds = [store.path / run.folder / "run" for run in runs], [run.seed for run in runs]
    settings, began = first.settings | {"seed": first.seed}, time.perf_counter()
    train_seeds(Task(**first.task), outs, settings, seeds, resuming, False, silent)
    seconds = None if resuming else (time.perf_counter() - began) / len(runs)
    for run in runs:
        store.write(f"{run.folder}/training.json", {"seconds": seconds, "batch": len(runs)})


def _begun(store: Store, run: Training) -> bool:
    return (store.path / run.folder / "run" / NAME).exists()
