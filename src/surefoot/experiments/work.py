"""What a worker does with a job: train what is missing, then measure."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from surefoot.core.errors import SurefootError
from surefoot.core.progress import Tell, silent
from surefoot.envs.task import Task
from surefoot.experiments.measuring import measure
from surefoot.experiments.store import Store, error_text
from surefoot.experiments.trials import Job, Training
from surefoot.runs.locking import locked
from surefoot.runs.manifest import NAME
from surefoot.training.train import train_seeds

_log = logging.getLogger("surefoot")


def registrations(job: Job) -> dict[str, EnvSpec]:
    """The job's registered environments, which a new process may not know of."""
    ids = {trial.task["env"] for trial in job.trials} | {run.task["env"] for run in job.trainings}
    return {name: gym.registry[name] for name in ids if name in gym.registry}


def work(
    job: Job, path: Path, specs: Mapping[str, EnvSpec] | None = None, tell: Tell = silent
) -> None:
    """Do a job in the store at `path`. A trial that raises is recorded, and stops no other."""
    store = Store(path)
    gym.registry.update(specs or {})
    with ExitStack() as stack:
        for folder in sorted(run.folder for run in job.trainings):
            (path / folder).mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(locked(path / folder))
            except SurefootError:
                _log.warning("Another sweep is making %s. This one waits, and uses that.", folder)
                stack.enter_context(locked(path / folder, wait=True))
        _train_in_batches(store, job.trainings, tell)
        errors: dict[str, BaseException] = {}
        for run in job.trainings:
            try:
                if store.read(f"{run.folder}/training.json") is None:
                    _train(store, [run], tell)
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


def _train_in_batches(store: Store, runs: list[Training], tell: Tell) -> None:
    batches = defaultdict(list)
    for run in runs:
        if run.compiled and not _begun(store, run):
            batches[run.recipe].append(run)
    for batch in batches.values():
        if len(batch) > 1:
            try:
                _train(store, batch, tell)
            except Exception as error:  # each then goes on alone, and only a faulty one fails
                cause = error_text(batch[0], f"{type(error).__name__}: {error}")
                note = f"A batch of {len(batch)} seeds failed, and each went on alone. {cause}"
                _log.warning("%r", note)
                for run in batch:
                    store.write(f"{run.folder}/batch.json", {"note": note})


def _train(store: Store, runs: list[Training], tell: Tell) -> None:
    first, resuming = runs[0], _begun(store, runs[0])
    outs, seeds = [store.path / run.folder / "run" for run in runs], [run.seed for run in runs]
    settings, began = first.settings | {"seed": first.seed}, time.perf_counter()
    train_seeds(Task(**first.task), outs, settings, seeds, resuming, False, tell)
    seconds = None if resuming else (time.perf_counter() - began) / len(runs)
    for run in runs:
        store.write(f"{run.folder}/training.json", {"seconds": seconds, "batch": len(runs)})


def _begun(store: Store, run: Training) -> bool:
    return (store.path / run.folder / "run" / NAME).exists()
