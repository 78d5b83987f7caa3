"""Opening a run's folder for training: a new run, or a stored one to go on with."""

import dataclasses
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from surefoot.core.conditions import NOISES, parse_perturb
from surefoot.core.errors import BadFile, SurefootError
from surefoot.core.options import parse
from surefoot.core.parts import MAX_SIZE
from surefoot.core.records import salted
from surefoot.core.settings import Settings
from surefoot.ensemble.rebuild import idle_in_ensemble, refuse_idle
from surefoot.envs import known
from surefoot.envs.checker import Checked, check_or_drop, ignored_mask
from surefoot.envs.flags import came_from_the_rule
from surefoot.envs.identity.excerpts import ExcerptKeeper
from surefoot.envs.identity.reopening import (
    replayed_difference,
    rule_difference,
    variant_difference,
)
from surefoot.envs.identity.variant import RULE, variant_of
from surefoot.envs.simulator import Simulator
from surefoot.envs.spaces import centre_sensors, check_action_limits
from surefoot.runs.manifest import NAME, Manifest, read_manifest
from surefoot.runs.migration import as_trained
from surefoot.runs.ownership import check_free
from surefoot.runs.writer import RunWriter
from surefoot.training.showing import has_passed

_MAY_CHANGE = ("steps", "eval_episodes", "tensorboard")
_READERS = {  # settings that only some learners or selectors read
    ("algo", "dqn"): (
        *("exploration_fraction", "exploration_initial_eps", "exploration_final_eps"),
        "max_grad_norm",
    ),
    ("algo", "ddpg", "td3"): ("action_noise", "target_policy_noise", "target_noise_clip"),
    ("algo", "sac"): ("ent_coef", "target_entropy"),
    ("algo", "ddpg", "td3", "sac"): ("critic_arch", "n_critics", "policy_delay"),
    ("starts", "auto"): ("push_rate", "push_size", "push_at"),
    ("starts", "auto", "condition", "grid-gp", "random-gp"): ("candidates",),
    ("starts", "grid-gp"): ("grid_points",),
    ("starts", "grid-gp", "random-gp"): ("variance_threshold",),
}


def resumed_folder(folders: Sequence[Path | None], resume: bool, overwrite: bool) -> Path | None:
    """The stored run to go on with. If there is none, the folders must be free."""
    if resume and (overwrite or None in folders or len(folders) > 1):
        raise SurefootError("`resume` needs the `out` of one run, and excludes `overwrite`.")
    if resume and folders[0] and (folders[0] / NAME).exists():
        return folders[0]
    for folder in filter(None, folders):
        check_free(folder, overwrite)
    return None


def stored_settings(out: Path, asked: Settings, given: Collection[str]) -> Settings:
    """The stored run's settings, if those of `asked` that were `given` agree with them."""
    manifest = read_manifest(out)
    if manifest.source != "surefoot" or not manifest.can_resume:
        raise SurefootError(
            f"{out} holds no learner to go on with: only runs that `train` made can be resumed."
        )
    # A rebuilt ensemble has its own settings, and the command that trained the run still holds.
    trained = as_trained(manifest.settings | manifest.results.get("trained_with", {}))
    try:
        stored = parse(Settings, {"steps": 0} | trained)
    except SurefootError as error:
        raise BadFile(f"The settings stored in {out} are damaged: {error}") from error
    asked = dataclasses.replace(stored, **{name: getattr(asked, name) for name in given})
    differences = [
        f"{name} is {getattr(stored, name)!r} there, not {getattr(asked, name)!r}"
        for name in given
        if name not in _MAY_CHANGE
        and getattr(asked, name) not in (getattr(stored, name), manifest.settings.get(name, stored))
    ]
    if asked.steps < stored.steps:
        differences.append(f"steps is {stored.steps} there, and can only grow")
    if differences:
        raise _refusal(out, "; ".join(differences))
    return asked


def idle_settings(settings: Settings, simulator: Simulator) -> dict[str, str]:
    """The settings that were changed although nothing reads them, each with what it needs."""
    unchanged = Settings(critic_arch=settings.net_arch)
    idle = {
        name: f"{choice}={' or '.join(map(repr, readers))}"
        for (choice, *readers), names in _READERS.items()
        for name in names
        if getattr(settings, choice) not in (*readers, "custom")
        and getattr(settings, name) not in (getattr(unchanged, name), 0)  # 0 asks for none
    }
    if settings.caution and simulator.failure is None:
        idle["caution"] = "a `failure` rule"
    if settings.max_failure_rate and simulator.failure is None:
        idle["max_failure_rate"] = "a `failure` rule"
    if settings.noise_units != "raw" and not parse_perturb(settings.perturb).keys() & NOISES:
        idle["noise_units"] = "a sensor noise in `perturb`"
    return idle | idle_in_ensemble(settings)


def set_conditions(simulator: Simulator, settings: Settings) -> None:
    """Give the simulator its copies and perturbations, and under a delay its recent actions."""
    simulator.n_envs = max(simulator.n_envs, settings.n_envs)
    simulator.perturb = parse_perturb(settings.perturb)
    recent = int(max(simulator.perturb.get("delay", [0])))
    simulator.spaces = dataclasses.replace(simulator.spaces, recent_actions=recent)
    if (size := simulator.spaces.obs_size) > MAX_SIZE:
        raise SurefootError(
            f"With {recent} recent actions, the policy would see {size:,} numbers, past the limit "
            f"of {MAX_SIZE:,}. Train under a shorter delay."
        )


def read_as_stored(simulator: Simulator, out: Path) -> None:
    """Give a resumed run's simulator the run's units, and no knowledge that the run lacked."""
    manifest, record = read_manifest(out), simulator.record
    simulator.spaces = simulator.spaces.read_like(manifest.spaces)
    # More is built in now than when older runs were made, and a check may have dropped it since.
    for what in ("failure", "state_space") if manifest.identity.scalars_only else ("state_space",):
        if (getattr(manifest.task, what), getattr(record, what)) == ("none", "built-in"):
            simulator.forget(what)


def check_simulator(simulator: Simulator, resuming: bool) -> Checked:
    """The checks that precede training, with all the steps and resets that they took."""
    if not resuming:
        check_action_limits(simulator.spaces)
        centre_sensors(simulator)
    return check_or_drop(simulator)._replace(steps=simulator.steps, resets=simulator.resets)


def open_writer(
    out: Path, settings: Settings, simulator: Simulator, resuming: bool, overwrite: bool
) -> RunWriter:
    """Lock the folder. A stored run must have been made on this very task."""
    if not resuming:
        refuse_idle(idle_settings(settings, simulator))
        manifest = Manifest(
            source="surefoot",
            task=simulator.record,
            variant=list(variant_of(simulator.env, simulator.failure, watched=True)),
            spaces=simulator.spaces,
            settings=dataclasses.asdict(settings),
        )
        return RunWriter(out, manifest, overwrite)
    manifest = read_manifest(out)
    stored, now = dataclasses.asdict(manifest.task), dataclasses.asdict(simulator.record)
    stored["spaces"], now["spaces"] = manifest.spaces, simulator.spaces
    names = stored["name"], now["name"]
    if stored["registered"] != now["registered"] and not manifest.identity.scalars_only:
        _step_as_stored(out, manifest, simulator)
        del stored["registered"], stored["name"]
    # From the command line, a task goes by its factory's name.
    elif not manifest.task.registered and (
        ":" in "".join(names) or not manifest.identity.scalars_only
    ):
        del stored["name"]
    for field, value in stored.items():
        if value != now[field]:
            detail = "" if field == "spaces" else f": {value!r} there, not {now[field]!r}"
            raise _refusal(out, f"they differ in the environment's {field}{detail}")
    if differs := variant_difference(manifest, simulator) or rule_difference(manifest, simulator):
        raise _other_task(out, differs)
    return RunWriter(out)


def _step_as_stored(out: Path, manifest: Manifest, simulator: Simulator) -> None:
    """An id and its instance are one task, but only the id has a JAX environment or copies."""
    task, built_in = manifest.task, known.look_up(simulator.base)
    portable = parse(Settings, as_trained(manifest.settings)).compiles
    portable &= "custom" not in (task.failure, task.state_space)
    if task.registered and portable and built_in and built_in.jax_env:
        raise SurefootError(
            f"{out} trained on the JAX environment that stands in for {task.name}. "
            "To go on with it, pass that id in place of an instance."
        )
    simulator.jax_env = simulator.remake = None


def check_replay(writer: RunWriter, simulator: Simulator) -> None:
    """Refuse to train on in a simulator that does not repeat the run's first steps."""
    if writer.manifest.identity.first:
        if differs := replayed_difference(writer.manifest, simulator):
            raise _other_task(writer.path, differs)
        writer.count_check(simulator)


def watch(writer: RunWriter, simulator: Simulator) -> None:
    """At each commit, record what use has shown of the simulator."""
    manifest = writer.manifest
    simulator.keeper = keeper = None if simulator.replayable else ExcerptKeeper()

    def record() -> None:
        identity = manifest.identity
        if keeper:
            first, last = keeper.excerpts()
            first = max(identity.first, first, key=lambda kept: sum(e.steps for e in kept))
            manifest.identity = dataclasses.replace(
                identity, first=first, last=last or identity.last
            )
        if not (simulator.remake or identity.scalars_only):
            # What changes in use is no parameter.
            with simulator.nominal():
                variant = variant_of(simulator.env, simulator.failure, watched=True)
            steady = salted(variant, identity.salt)
            manifest.variant = [e for e in manifest.variant if e in steady or "=" not in e]
        # A rule that has raised must be mended. The loop commits while it handles the error.
        if came_from_the_rule(sys.exception()):
            manifest.variant = [e for e in manifest.variant if not e.startswith(RULE)]
        if text := ignored_mask(simulator):
            writer.note(text)

    writer.before_commit, writer.simulator = record, simulator


def is_done(writer: RunWriter, settings: Settings) -> bool:
    """Whether the run is complete, and no more steps were asked for or are needed."""
    manifest = writer.manifest
    enough = settings.steps == manifest.settings["steps"] or has_passed(manifest)
    return manifest.status == "complete" and enough


def note_start(
    writer: RunWriter, settings: Settings, simulator: Simulator, checked: Checked
) -> None:
    """Record what the quick check took and doubted, and what the task left to be assumed."""
    if checked.resets:
        writer.count("check", checked.steps, checked.resets)
    for doubt in checked.doubts:
        writer.note(doubt)
    if settings.starts == "auto" and not (simulator.state_space or simulator.jax_env):
        writer.note(
            "The simulator's state cannot be set, so episodes started from its own resets. "
            "Declare a `state_space` to let Surefoot choose."
        )
    if simulator.cap_assumed:
        writer.note(
            f"The environment declares no time limit, so episodes could last at most "
            f"{simulator.record.episode_cap:,} steps. Set another with `episode_cap`."
        )


def _other_task(out: Path, difference: str) -> SurefootError:
    return SurefootError(
        f"{out} cannot be resumed. {difference} Pass the original, or train into a new folder."
    )


def _refusal(out: Path, difference: str) -> SurefootError:
    return SurefootError(
        f"{out} cannot be resumed with these settings: {difference}. "
        "Repeat the original ones, or train into a new folder."
    )
