"""`surefoot.train`: one budget of steps in, one run directory out."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from surefoot.core.errors import SurefootError, explaining_memory, import_extra
from surefoot.core.imports import import_named, is_import_path
from surefoot.core.options import parse, part
from surefoot.core.progress import Tell, progress_bar
from surefoot.core.protocols import FailureRule
from surefoot.core.settings import LearnerSettings, Settings
from surefoot.core.state_space import StateSpace
from surefoot.ensemble.own import own_functions
from surefoot.envs.task import EnvLike, Task, open_simulator
from surefoot.learners.choose import make_learner
from surefoot.runs.run import Run, RunLike
from surefoot.runs.writer import unused_folder
from surefoot.starts.choose import make_selector
from surefoot.starts.context import StartSelector
from surefoot.training.budget import check_job, plan_steps
from surefoot.training.finishing import finish
from surefoot.training.loop import open_driver, run_training
from surefoot.training.opening import (
    check_replay,
    check_simulator,
    is_done,
    note_start,
    open_writer,
    read_as_stored,
    resumes,
    stored_settings,
    watch,
)
from surefoot.training.plan import Plan
from surefoot.training.presets import resolve_settings
from surefoot.training.trainee import Trainee


def train(
    env: EnvLike,
    steps: int | None = None,
    *,
    out: RunLike | None = None,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
    **settings: Any,
) -> Run:
    """Train a policy, build its ensemble, and store both with their evidence.

    Args:
        env: A Gymnasium id, an environment, a function that makes one, `module:factory`,
            or a `Task`.
        steps: The whole budget: every step that can influence the delivered policy.
        out: The run's folder. By default, a new one under `runs/`.
        failure: `"terminated"`, `"none"`, or `(obs, action, reward, next_obs, terminated, info)
            -> bool`. Known environments have theirs built in.
        state_space: How to read, set and bound the simulator's state.
        resume: Go on with the run in `out`, if there is one. More `steps` extend it.
        overwrite: Replace the run in `out`.
        progress: Show a progress bar. By default, on a terminal alone.
        **settings: Any field of `surefoot.core.settings.Settings`, such as `seed`, `algo`,
            `episode_cap` or `learning_rate`. `starts` may also be a selector of your own.
    """
    task = Task(env, failure, state_space)
    with progress_bar(progress) as tell, own_functions(settings) as settings:
        (run,) = train_seeds(
            task, [out], {"steps": steps, **settings}, None, resume, overwrite, tell
        )
    return run


@explaining_memory()
def train_seeds(
    task: Task,
    outs: Sequence[RunLike | None],
    given: Mapping[str, Any],
    seeds: Sequence[int] | None,
    resume: bool,
    overwrite: bool,
    tell: Tell,
) -> list[Run]:
    """Train one run, or on a compiled port several seeds as one batched program."""
    given, custom_selector = _without_selector(given)
    folders = [None if out is None else Path(out).expanduser() for out in outs]
    cap = parse(Settings, given).episode_cap
    if resuming := resumes(folders, resume, overwrite):
        given = stored_settings(folders[0], given)  # type: ignore[arg-type]
    asked = parse(Settings, given)
    with ExitStack() as stack:
        task = dataclasses.replace(task, episode_cap=cap or task.episode_cap)
        simulator = open_simulator(task, asked.compiled, asked.episode_cap)
        stack.enter_context(closing(simulator))
        if resuming:
            read_as_stored(simulator, folders[0])  # type: ignore[arg-type]
        settings = resolve_settings(given, simulator)
        if settings.tensorboard:
            import_extra("tensorboardX", "tensorboard")  # before any step is spent
        reserved = check_job(settings, simulator)
        if len(folders) > 1 and not simulator.port:
            raise SurefootError("Only a compiled port batches seeds. Train these one at a time.")
        learner = make_learner(part(settings, LearnerSettings), simulator.spaces)
        checked = check_simulator(simulator, resuming)
        selector = make_selector(settings, simulator.state_space, custom_selector)
        state_size, trainees = checked.state_size, []
        for folder, seed in zip(folders, seeds or [settings.seed], strict=True):
            own = dataclasses.replace(settings, seed=seed)
            folder = folder or unused_folder(simulator.record.name)
            writer = stack.enter_context(open_writer(folder, own, simulator, resuming, overwrite))
            if is_done(writer, own):
                return [writer.run]
            note_start(writer, own, simulator, checked)
            lengths = plan_steps(writer, own, reserved)
            check_replay(writer, simulator, task)
            watch(writer, simulator)
            plan = Plan(own, simulator.spaces, learner.noise_width, *lengths)
            trainees.append(Trainee(writer, plan, learner, simulator, selector, state_size))
        run_training(trainees, open_driver(trainees, learner, simulator, state_size), tell)
        return [finish(t.writer, t.plan.settings, simulator, reserved, tell) for t in trainees]


def _without_selector(given: Mapping[str, Any]) -> tuple[dict[str, Any], StartSelector | None]:
    """Split a user's selector from the settings, which must be plain data."""
    given = {name: value for name, value in given.items() if value is not None}
    starts = given.get("starts")
    if isinstance(starts, str) and is_import_path(starts):
        starts = import_named(starts)
    return (given | {"starts": "custom"}, starts) if callable(starts) else (given, None)
