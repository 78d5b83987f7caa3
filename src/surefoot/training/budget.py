"""Dividing a budget of steps between training and the ensemble, and refusing jobs past a limit."""

import dataclasses
import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple, TypedDict

import msgspec

from surefoot.core.errors import BadFile, SurefootError, import_extra
from surefoot.core.imports import Functions
from surefoot.core.options import Count, part
from surefoot.core.protocols import Learner
from surefoot.core.settings import LearnerSettings, Settings
from surefoot.core.spaces import Spaces
from surefoot.ensemble.build import Reserve, reserve
from surefoot.ensemble.candidates import check_recipe
from surefoot.envs.copies import check_kinds
from surefoot.envs.simulator import Simulator
from surefoot.learners import make_learner
from surefoot.runs.writer import RunWriter
from surefoot.safety.calibration import steps_to_keep_risk
from surefoot.training.presets import resolve_settings
from surefoot.training.showing import look_reserve

_MOST_WEIGHTS = 50_000_000  # of one network
_MOST_ROUND = 1 << 28  # numbers drawn for one round of updates
_MOST_REPLAY_BYTES = 32 << 30


class Job(NamedTuple):
    """What is to be trained, and the shares of the budget that training must leave over."""

    settings: Settings
    learner: Learner
    reserved: Reserve
    for_looks: int


def plan_job(
    given: Mapping[str, Any], simulator: Simulator, functions: Functions, logged: int = 0
) -> Job:
    """Resolve the settings, and refuse a job that cannot be done, before any step."""
    settings = resolve_settings(given, simulator, logged)
    has_failure_rule = simulator.failure is not None
    if settings.tensorboard:
        import_extra("tensorboardX", "tensorboard")
    _check_sizes(settings, simulator.spaces, logged)
    check_kinds(simulator.perturb, simulator)
    check_recipe(settings, simulator.spaces, has_failure_rule, functions)
    reserved = reserve(settings, settings.steps, has_failure_rule)
    for_looks = look_reserve(settings, settings.steps - sum(reserved) - settings.teacher_steps)
    _check_budget(settings, reserved, for_looks)
    learner = make_learner(part(settings, LearnerSettings), simulator.spaces)
    return Job(settings, learner, reserved, for_looks)


def _check_budget(settings: Settings, reserved: Reserve, for_looks: int) -> None:
    """Refuse a budget that cannot hold both training and the reserved shares."""
    needed = max(settings.checkpoints, settings.learning_starts + settings.train_freq, 50)
    needed += 2 * (settings.n_envs - 1)
    if settings.steps - sum(reserved) - (others := for_looks + settings.teacher_steps) < needed:
        more = f" and {others:,} for the teacher and the test" * bool(others)
        raise SurefootError(
            f"A budget of {settings.steps:,} steps is too small: after {reserved.validation:,} for "
            f"validation and {reserved.calibration:,} for calibration{more}, training needs at "
            f"least {needed:,} for its warm-up and checkpoints. Raise `steps`, or lower those "
            "shares."
        )


def _check_sizes(settings: Settings, spaces: Spaces, logged: int) -> None:
    """Refuse settings past the limits on memory, before anything is allocated."""
    outputs = spaces.action.size * (settings.atoms + 1 if spaces.discrete else 2)
    weights = max(
        sum(math.prod(layer) for layer in pairwise((spaces.obs_size, *widths, outputs)))
        for widths in (settings.net_arch, settings.critic_arch)
    )
    noisy = spaces.obs_size + 2 * spaces.action_width
    drawn = settings.batch_size * (settings.gradient_steps + noisy)
    row_bytes = 4 * (2 * spaces.obs_size + spaces.action_width + 4)
    replay = min(logged + settings.steps, settings.buffer_size) * row_bytes
    for size, limit, what, fix in (
        (weights, _MOST_WEIGHTS, "weights in a network", "`net_arch` or `critic_arch`"),
        (drawn, _MOST_ROUND, "numbers in a round of updates", "`gradient_steps` or `batch_size`"),
        (replay, _MOST_REPLAY_BYTES, "bytes of replay buffer", "`buffer_size`"),
    ):
        if size > limit:
            raise SurefootError(
                f"These settings need {size:,} {what}, past the limit of {limit:,}. Lower {fix}."
            )


def plan_steps(writer: RunWriter, settings: Settings, job: Job) -> tuple[int, int]:
    """The steps of training, and those that schedules run over, which an extension leaves alone."""
    manifest, run, reserved = writer.manifest, writer.run, job.reserved
    whole = settings.steps - settings.teacher_steps - sum(reserved) - job.for_looks
    try:
        plan = msgspec.convert(
            manifest.results.get("plan", {"steps": whole, "horizon": whole}), _Plan
        )
    except msgspec.ValidationError as error:
        raise BadFile(f"The plan of {run} is damaged: {error}. Restore it from a copy.") from error
    if settings.steps > manifest.settings["steps"]:
        left = settings.steps - run.steps
        if left <= (least := steps_to_keep_risk(manifest, settings)) > 0:
            raise SurefootError(
                f"{run.path} has taken {run.steps:,} steps, and calibrating its next policy's risk "
                f"needs {least:,}. Raise `steps` above {run.steps + least:,}."
            )
        if (
            run.steps > run.rows + settings.teacher_steps
        ):  # an ensemble was paid for already, and the next one must be too
            whole = run.rows + left - sum(within(reserved, left // 2, least))
            whole -= min(job.for_looks, (whole - run.rows) * 9 // 10)
        plan["steps"], manifest.status = max(whole, plan["steps"]), "training"
    if manifest.status == "training":
        writer.keep_delivered()
        manifest.results.pop("trained_with", None)
    rebuilt = {name: manifest.settings[name] for name in manifest.results.get("trained_with", ())}
    manifest.settings, manifest.results["plan"] = dataclasses.asdict(settings) | rebuilt, plan
    return plan["steps"] - plan["steps"] % settings.n_envs, plan["horizon"]


def within(reserved: Reserve, room: int, least_calibration: int = 0) -> Reserve:
    """The shares, shrunk in proportion where `room` cannot hold them."""
    room, total = max(room, 0), sum(reserved)
    if total > room:
        reserved = Reserve(*(share * room // total for share in reserved))
    calibration = max(reserved.calibration, least_calibration)
    return Reserve(min(reserved.validation, max(room - calibration, 0)), calibration)


class _Plan(TypedDict):
    steps: Count
    horizon: Count
