"""Opening a run's folder for training: a new run, or a stored one to go on with."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from surefoot.core.errors import BadFile, SurefootError
from surefoot.core.options import parse
from surefoot.core.settings import Settings
from surefoot.envs.quick_check import Checked
from surefoot.envs.simulator import Simulator
from surefoot.runs.manifest import NAME, Manifest, read_manifest
from surefoot.runs.writer import RunWriter, check_free
from surefoot.training.presets import as_trained

_MAY_CHANGE = ("steps", "eval_episodes", "tensorboard")


def resumes(folders: Sequence[Path | None], resume: bool, overwrite: bool) -> bool:
    """Whether there is a stored run to go on with. If not, the folders must be free."""
    if resume and (overwrite or None in folders or len(folders) > 1):
        raise SurefootError("`resume` needs the `out` of one run, and excludes `overwrite`.")
    if resume and folders[0] and (folders[0] / NAME).exists():
        return True
    for folder in filter(None, folders):
        check_free(folder, overwrite)
    return False


def stored_settings(out: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The stored run's settings, if those given agree with them."""
    manifest = read_manifest(out)
    if manifest.source != "surefoot" or manifest.resume is None:
        raise SurefootError(
            f"{out} holds no learner to go on with: only runs that `train` made can be resumed."
        )
    trained = as_trained(manifest.settings)
    try:
        stored = parse(Settings, {"steps": 0} | trained)
    except SurefootError as error:
        raise BadFile(f"The settings stored in {out} are damaged: {error}") from error
    asked = parse(Settings, trained | dict(given))
    differences = [
        f"{name} is {getattr(stored, name)!r} there, not {getattr(asked, name)!r}"
        for name in given
        if name not in _MAY_CHANGE and getattr(asked, name) != getattr(stored, name)
    ]
    if asked.steps < stored.steps:
        differences.append(f"steps is {stored.steps} there, and can only grow")
    if differences:
        raise _refusal(out, "; ".join(differences))
    return dataclasses.asdict(asked)


def open_writer(
    out: Path, settings: Settings, simulator: Simulator, resuming: bool, overwrite: bool
) -> RunWriter:
    """Lock the folder. A stored run must have been made on this very task."""
    if not resuming:
        manifest = Manifest(
            source="surefoot",
            task=simulator.record,
            variant=list(simulator.variant),
            spaces=simulator.spaces,
            settings=dataclasses.asdict(settings),
        )
        return RunWriter(out, manifest, overwrite)
    manifest = read_manifest(out)
    stored, now = dataclasses.asdict(manifest.task), dataclasses.asdict(simulator.record)
    stored["spaces"], now["spaces"] = manifest.spaces, simulator.spaces
    stored["arguments and wrappers"] = manifest.variant
    now["arguments and wrappers"] = list(simulator.variant)
    for field, value in stored.items():
        if value != now[field]:
            detail = "" if field == "spaces" else f": {value!r} there, not {now[field]!r}"
            raise _refusal(out, f"they differ in the environment's {field}{detail}")
    return RunWriter(out)


def is_done(writer: RunWriter, settings: Settings) -> bool:
    """Whether the run is complete, and no more steps were asked for."""
    manifest = writer.manifest
    return manifest.status == "complete" and settings.steps == manifest.settings["steps"]


def note_start(
    writer: RunWriter, settings: Settings, simulator: Simulator, checked: Checked
) -> None:
    """Record what the quick check took and doubted, and what the task left to be assumed."""
    if checked.resets:
        writer.count("check", checked.steps, checked.resets)
    for doubt in checked.doubts:
        writer.note(doubt)
    if settings.starts == "auto" and simulator.state_space is None:
        writer.note(
            "The simulator's state cannot be set, so episodes started from its own resets. "
            "Declare a `state_space` to let Surefoot choose."
        )
    if simulator.cap_assumed:
        writer.note(
            f"The environment declares no time limit, so episodes could last at most "
            f"{simulator.record.episode_cap:,} steps. Set another with `episode_cap`."
        )


def _refusal(out: Path, difference: str) -> SurefootError:
    return SurefootError(
        f"{out} cannot be resumed with these settings: {difference}. "
        "Repeat the original ones, or train into a new folder."
    )
