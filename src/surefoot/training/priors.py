"""What a run may start from: the user's logs, and the steps of a teacher. Replay holds both."""

import numpy as np

from surefoot.core.errors import SurefootError
from surefoot.core.progress import Tell
from surefoot.core.records import Transitions, join
from surefoot.core.settings import Settings
from surefoot.ensemble.rebuild import refuse_idle
from surefoot.envs.simulator import Simulator
from surefoot.evaluation.controllers import Controller
from surefoot.runs.run import Run
from surefoot.runs.writer import RunWriter
from surefoot.training.teacher import demonstrate


def check_priors(settings: Settings, has_teacher: bool, has_data: bool, resuming: bool) -> None:
    """Refuse a teacher without steps, and settings that lack what they are for."""
    if has_teacher and not settings.teacher_steps:
        fix = "The run had none: train into a new folder." if resuming else "Raise it."
        raise SurefootError(f"The teacher would take no step, as `teacher_steps` is 0. {fix}")
    if not (resuming or has_teacher):
        refuse_idle({"teacher_steps": "a `teacher`"} if settings.teacher_steps else {})
        refuse_idle(
            {"imitation": "a `teacher` or `data`"}
            if settings.imitation > 0 and not has_data
            else {}
        )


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
    """Put the user's rows into a new run, and then the teacher's."""
    if logged:
        writer.add_data(logged)
        writer.count("data", len(logged.obs))
    if teacher:
        episodes, copy = demonstrate(teacher, simulator, settings, tell)
        writer.add_data(join(episodes))
        writer.add_checkpoint(0, copy)
        writer.count("teacher", settings.teacher_steps, resets=len(episodes))
