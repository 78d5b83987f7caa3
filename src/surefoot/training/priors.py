"""What a run may start from: the user's logs, and the steps of a teacher. Replay holds both."""

import time
from itertools import accumulate

import numpy as np

from surefoot.core.errors import SurefootError
from surefoot.core.progress import Tell
from surefoot.core.records import Transitions, join
from surefoot.core.settings import Settings
from surefoot.ensemble.rebuild import refuse_idle
from surefoot.envs.simulator import Simulator
from surefoot.evaluation.controllers import Controller
from surefoot.runs.run import Run
from surefoot.runs.writer import COMMIT_SECONDS, RunWriter
from surefoot.training.teacher import demonstrate


def check_priors(settings: Settings, has_teacher: bool, has_data: bool, resuming: bool) -> None:
    """Refuse a teacher without steps, and settings that lack what they are for."""
    if has_teacher and not settings.teacher_steps:
        fix = "The run had none: train into a new folder." if resuming else "Raise it."
        raise SurefootError(f"The teacher would take no step, as `teacher_steps` is 0. {fix}")
    if not (resuming or has_teacher):
        if settings.teacher_steps:
            refuse_idle({"teacher_steps": "a `teacher`"})
        if settings.imitation and not has_data:
            refuse_idle({"imitation": "a `teacher` or `data`"})


def check_same_data(run: Run, logged: Transitions) -> None:
    """A run keeps its data, so a resumed one needs none, and takes no other."""
    rows = len(logged.obs)
    same = run.ledger.get("data") == rows
    if not (same and all(map(np.array_equal, run.logged().log(0, rows)[:4], logged[:4]))):
        raise SurefootError(
            f"{run.path} was begun with other `data`. Leave it out to go on, or train into a new "
            "folder."
        )


def store_priors(
    writer: RunWriter,
    logged: Transitions | None,
    teacher: Controller | None,
    simulator: Simulator,
    settings: Settings,
    tell: Tell,
) -> None:
    """Put the user's rows into a run, and then the teacher's, as far as it lacks them."""
    if logged and not writer.manifest.data:
        writer.add_data(logged)
        writer.count("data", len(logged.obs))
    if settings.teacher_steps and not writer.manifest.checkpoints:
        if teacher is None:
            raise SurefootError(
                f"{writer.path} was stopped while its teacher drove. Pass the `teacher` again."
            )
        _teach(writer, teacher, simulator, settings, tell)


def _teach(
    writer: RunWriter, teacher: Controller, simulator: Simulator, settings: Settings, tell: Tell
) -> None:
    """Store the teacher's episodes as they come, so that a stopped run goes on from them."""
    manifest, given = writer.manifest, writer.manifest.ledger.get("data", 0)
    ends = accumulate(segment.rows for segment in manifest.data)
    theirs = [segment for segment, end in zip(manifest.data, ends, strict=True) if end <= given]
    episodes, due = [*writer.run.logged().pieces(given)], time.monotonic() + COMMIT_SECONDS

    def commit() -> None:
        manifest.data = [*theirs]  # so that the files do not depend on when commits fell
        writer.add_data(join(episodes))
        writer.commit()

    def taken(count: int) -> None:
        nonlocal due
        writer.count("teacher", len(join(episodes[-count:]).obs), resets=count)
        tell("Teacher", steps := manifest.ledger["teacher"], settings.teacher_steps)
        if time.monotonic() > due and steps < settings.teacher_steps:
            commit()
            due = time.monotonic() + COMMIT_SECONDS

    with simulator.metered(writer.step_counter.add):
        writer.add_checkpoint(0, demonstrate(teacher, simulator, settings, episodes, taken))
    commit()
