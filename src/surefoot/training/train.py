"""`surefoot.train`: one budget of steps in, one run directory out."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from surefoot.core.errors import SurefootError, explaining_memory
from surefoot.core.imports import Functions, split_functions
from surefoot.core.options import parse
from surefoot.core.programs import on_device
from surefoot.core.progress import Tell, progress_bar
from surefoot.core.protocols import FailureRule
from surefoot.core.settings import Settings
from surefoot.core.state_space import StateSpace
from surefoot.ensemble.build import Reserve, deliver, perturb_as_trained
from surefoot.envs import known
from surefoot.envs.physics import Parameters
from surefoot.envs.simulator import Simulator
from surefoot.envs.spaces import adopt_mask
from surefoot.envs.task import EnvLike, Task, open_simulator
from surefoot.evaluation.controllers import Controller, ControllerLike, controller_of
from surefoot.evaluation.evaluate import closing_comparison
from surefoot.report.writing import leave_report
from surefoot.runs.run import Run, RunLike
from surefoot.runs.writer import RunWriter, unused_folder
from surefoot.safety.calibration import steps_to_keep_risk
from surefoot.starts.choose import make_selector
from surefoot.training.budget import plan_job, plan_steps, within
from surefoot.training.journal import journaled
from surefoot.training.logged import Data, read_logged
from surefoot.training.loop import run_training
from surefoot.training.opening import (
    check_replay,
    check_simulator,
    is_done,
    note_start,
    open_writer,
    read_as_stored,
    resumed_folder,
    set_conditions,
    stored_settings,
    watch,
)
from surefoot.training.plan import Plan
from surefoot.training.presets import for_a_teacher
from surefoot.training.priors import check_priors, check_same_data, store_priors
from surefoot.training.showing import has_passed, shown, train_until_shown
from surefoot.training.train_state import TrainState


def train(
    env: EnvLike,
    steps: int | None = None,
    *,
    out: RunLike | None = None,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    parameters: Parameters | Sequence[str] | None = None,
    teacher: ControllerLike = None,
    data: Data | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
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
        parameters: What `perturb="physics:LEVEL"` scales, as for `Task`.
        teacher: A controller to start from: a function, an SB3 model or a run.
        data: Logged transitions: a CSV file, a run or a Minari dataset, or a list of those.
        resume: Go on with the run in `out`, if there is one. More `steps` extend it.
        overwrite: Replace the run in `out`.
        device: `"cpu"`, `"gpu"`, or one of several, as in `"gpu:1"`. By default, JAX's choice.
        progress: Show a progress bar. By default, on a terminal alone.
        **settings: Any field of `surefoot.core.settings.Settings`, such as `seed`, `algo`,
            `perturb`, `n_envs` or `learning_rate`. `starts` may also be a selector of your own.
    """
    task = Task(env, failure, state_space, parameters=parameters)
    given = {"steps": steps, **settings}
    with on_device(device), progress_bar(progress) as tell:
        return train_seeds(task, [out], given, None, resume, overwrite, tell, teacher, data)[0]


@explaining_memory()
def train_seeds(
    task: Task,
    outs: Sequence[RunLike | None],
    given: Mapping[str, Any],
    seeds: Sequence[int] | None,
    resume: bool,
    overwrite: bool,
    tell: Tell,
    teacher: ControllerLike = None,
    data: Data | None = None,
) -> list[Run]:
    """Train one run, or on a JAX environment several seeds as one batched program."""
    began = time.monotonic()
    given, functions = split_functions(given)
    folders = [None if out is None else Path(out).expanduser() for out in outs]
    asked, teacher = parse(Settings, given), None if teacher is None else controller_of(teacher)
    task = dataclasses.replace(task, episode_cap=asked.episode_cap or task.episode_cap)
    if stored := resumed_folder(folders, resume, overwrite):
        asked = stored_settings(stored, asked, given)
    elif teacher:
        asked = parse(Settings, given := for_a_teacher(asked.steps) | given)
    resuming = stored is not None
    check_priors(asked, teacher is not None, data is not None, resuming)
    with ExitStack() as stack:
        simulator = open_simulator(task, asked.compiles, asked.episode_cap)
        stack.enter_context(closing(simulator))
        set_conditions(simulator, asked)
        if stored:
            read_as_stored(simulator, stored)
            given = dataclasses.asdict(asked)
        else:
            adopt_mask(simulator)
        job = plan_job(given, simulator, functions)
        if len(folders) > 1 and not simulator.jax_env:
            raise SurefootError("Only a JAX environment batches seeds. Train these one at a time.")
        checked = check_simulator(simulator, resuming)
        if logged := None if data is None else read_logged(data, simulator):
            job = plan_job(given, simulator, functions, len(logged.obs))
        settings, learner, states = job.settings, job.learner, []
        selector = make_selector(settings, simulator.state_space, functions.get("starts"))
        for folder, seed in zip(folders, seeds or [settings.seed], strict=True):
            own = dataclasses.replace(settings, seed=seed)
            folder = folder or unused_folder(simulator.record.name)
            writer = stack.enter_context(open_writer(folder, own, simulator, resuming, overwrite))
            if resuming and logged:
                check_same_data(writer.run, logged)
            if is_done(writer, own):
                return [writer.run]
            note_start(writer, own, simulator, checked)
            lengths = plan_steps(writer, own, job)
            check_replay(writer, simulator)
            watch(writer, simulator)
            store_priors(writer, logged, teacher, simulator, own, tell)
            rows = writer.run.logged().rows
            plan = Plan(own, simulator.spaces, learner.noise_width, *lengths, rows)
            states.append(
                TrainState(writer, plan, learner, simulator, selector, checked.state_size)
            )
        if not settings.has_limits:
            run_training(states, tell, plan.steps)
        for state in states * settings.has_limits:
            if state.writer.manifest.status == "training":
                train_until_shown(state, settings.steps - sum(job.reserved), job.for_looks, tell)
        seconds = (time.monotonic() - began) / len(states)
        return [_finish(state, job.reserved, functions, teacher, tell, seconds) for state in states]


def _finish(
    state: TrainState,
    reserved: Reserve,
    functions: Functions,
    teacher: Controller | None,
    tell: Tell,
    seconds: float,
) -> Run:
    """Take a run through the stages that it has not yet completed. Each ends in a commit."""
    writer, settings, simulator = state.writer, state.plan.settings, state.simulator
    perturb_as_trained(simulator, writer.run)
    if writer.manifest.status == "training":
        tell("Building the ensemble", 0, 1)
        least = steps_to_keep_risk(writer.manifest, settings)
        reserved = within(reserved, settings.steps - writer.run.steps, least)
        _note_other_endings(writer, simulator)
        with journaled(simulator, writer) as kept:
            # A test speaks for the very checkpoint that passed it.
            passed = has_passed(writer.manifest)
            asked = dataclasses.replace(settings, ensemble="none") if passed else settings
            deliver(writer, asked, kept, reserved, settings.seed, functions)
            if passed:
                writer.manifest.results["ensemble"]["reason"] = "It passed the test."
            if settings.has_limits:
                writer.manifest.results["shown"] = shown(writer.manifest, settings)
            writer.manifest.status = "trained"
            writer.commit()
        tell("Building the ensemble", 1, 1)
    with journaled(simulator, writer) as kept:
        if settings.eval_episodes:
            tell("Fresh episodes", 0, settings.eval_episodes)
            closing_comparison(
                writer,
                kept,
                settings,
                functions.get("vote"),
                {"teacher": teacher} if teacher else None,
            )
            tell("Fresh episodes", settings.eval_episodes, settings.eval_episodes)
        writer.manifest.status = "complete"
        writer.commit()
    leave_report(writer.run, seconds)
    return Run(writer.path)


def _note_other_endings(writer: RunWriter, simulator: Simulator) -> None:
    rule = simulator.failure
    if not isinstance(rule, known.InnerRule) or rule.rule != known.terminated:
        return
    if any((rows.terminated & ~rows.failed).any() for rows in writer.run.pieces()):
        writer.note(
            "A wrapper ended some episodes, and only the simulator's own terminations count as "
            "failures. If the wrapper's are failures too, pass failure='terminated'."
        )
