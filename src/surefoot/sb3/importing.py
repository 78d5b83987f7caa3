"""`surefoot.import_sb3`: SB3's saved files become a run. No code in them is run."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.arrays import stream
from surefoot.core.errors import SurefootError
from surefoot.core.networks import Actor
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.records import Origin, Transitions, take
from surefoot.core.state_space import StateSpace
from surefoot.envs.simulator import Simulator
from surefoot.envs.spaces import centre_sensors
from surefoot.envs.task import EnvLike, Task, open_simulator
from surefoot.runs.manifest import Manifest
from surefoot.runs.ownership import check_free
from surefoot.runs.run import Run, RunLike
from surefoot.runs.writer import RunWriter, unused_folder
from surefoot.sb3.archives import Saved, read_saved, read_weights
from surefoot.sb3.collect import collect
from surefoot.sb3.convert import Snapshot
from surefoot.sb3.pickles import reading
from surefoot.sb3.rows import EpisodeQueue
from surefoot.sb3.scaling import looks_normalised, saw_through
from surefoot.sb3.settings import ImportSettings
from surefoot.sb3.sidecars import (
    UnusableBuffer,
    is_numbered,
    model_zips,
    read_buffer,
    read_statistics,
    sidecar,
    zoo_changes,
)
from surefoot.sb3.tasks import as_registered, is_bare


def import_sb3(
    path: RunLike,
    env: EnvLike,
    out: RunLike | None = None,
    *,
    vecnormalize: RunLike | None = None,
    replay_buffer: RunLike | None = None,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Turn saved SB3 models into a run. This needs neither SB3 nor PyTorch.

    Args:
        path: A model's zip, a `CheckpointCallback` folder, or the folder of an RL Zoo run.
        env: The environment that the models trained on, with its wrappers.
        out: The run's folder. By default, a new one under `runs/`.
        vecnormalize: The last model's statistics, where they are not found beside it.
        replay_buffer: The last model's buffer, likewise; `"none"` collects a log instead.
        failure: The failure rule. Known environments have theirs built in.
        state_space: Lets a collected log start wide, in a simulator of your own.
        overwrite: Replace the run in `out`.
        **settings: Any field of `surefoot.sb3.settings.ImportSettings`, such as `steps`, the
            budget for collecting a log.
    """
    asked, zips = parse(ImportSettings, settings), model_zips(Path(path).expanduser())
    if vecnormalize and asked.normalized is False:
        raise SurefootError("--vecnormalize and --no-normalized contradict each other. Give one.")
    if out is not None:
        check_free(Path(out).expanduser(), overwrite)
    with closing(open_simulator(Task(env, failure, state_space, asked.episode_cap))) as simulator:
        if is_bare(simulator) and (changes := zoo_changes(zips[0].parent)):
            raise SurefootError(
                f"This RL Zoo run changed its environment through {', '.join(changes)}. Name a "
                "function that makes the changed environment, as `env` (--env module:factory)."
            )
        saved = [read_saved(model, simulator.spaces) for model in zips]
        saved.sort(key=lambda model: (model.steps, _is_final(model.path)))
        simulator.spaces, *others = {model.design.spaces(simulator.spaces) for model in saved}
        if others:
            raise SurefootError(
                f"Some models in {path} squash their actions and some clip them, which one run "
                "cannot hold in so wide an action box. Import each algorithm's models apart."
            )
        manifest = _manifest(saved, simulator, asked)
        models, actors = _convert(saved, vecnormalize, simulator, asked, manifest)
        windows = _buffered(saved, models, replay_buffer, simulator, manifest)
        if windows is None:
            windows = _collected(actors, simulator, asked, manifest)
    with RunWriter(out or unused_folder(manifest.task.name), manifest, overwrite) as writer:
        logged = 0
        for model, actor, rows in zip(models, actors, windows, strict=True):
            if rows is not None:
                writer.append(rows)
                logged += len(rows.obs)
            writer.add_checkpoint(logged, actor, {"num_timesteps": float(model.steps)})
        writer.commit()
        return writer.run


def _is_final(model: Path) -> bool:
    return not is_numbered(model) and model.stem != "best_model"


def _manifest(saved: Sequence[Saved], simulator: Simulator, asked: ImportSettings) -> Manifest:
    last = saved[-1]
    # A folder may hold the models of several trainings, and all their steps count.
    sessions = {model.session: model.session_steps for model in saved}
    return Manifest(
        source="sb3",
        versions={"stable_baselines3": last.version},
        task=as_registered(simulator),
        variant=list(simulator.variant),
        spaces=simulator.spaces,
        settings={"algo": last.algo, "gamma": last.gamma, "seed": asked.seed}
        | {"import": asdict(asked)},
        status="trained",
        ledger={"training": max(last.steps, sum(sessions.values()))},
    )


def _convert(
    saved: Sequence[Saved],
    given: RunLike | None,
    simulator: Simulator,
    asked: ImportSettings,
    manifest: Manifest,
) -> tuple[list[Saved], list[Actor]]:
    """The models to keep, and their policies. Each has its own statistics, or is left out."""
    last = saved[-1].path
    files = {model.path: sidecar(model.path, "vecnormalize") for model in saved}
    if given:
        files[last] = Path(given).expanduser()
    if asked.normalized is False:
        files = dict.fromkeys(files)
    elif found := [file for file in files.values() if file]:
        asked = replace(asked, normalized=read_statistics(found[-1]) is not None)
    elif asked.normalized is None:
        verdict, probe = looks_normalised(saved, simulator, stream(asked.seed, "scaling"))
        asked = replace(asked, normalized=verdict)
        if probe:
            _count(manifest, "check", probe)
            manifest.notes.append(
                "No VecNormalize statistics were found, and the models' last observations look "
                "unscaled. If training did use VecNormalize, import again with --vecnormalize."
            )
    usable = [model for model in saved if files[model.path] or not asked.normalized]
    if not usable:
        raise SurefootError(
            f"{last} may have trained under VecNormalize, but its statistics are missing, and "
            "it would act wrongly without them. Name their file with --vecnormalize. If "
            "observations were not normalised, say so with --no-normalized."
        )
    if lacking := [
        model.path.name for model in saved if asked.normalized and not files[model.path]
    ]:
        manifest.notes.append(
            f"{len(lacking)} of {len(saved)} models, such as {lacking[-1]}, have no VecNormalize "
            "statistics of their own and were left out. Save with save_vecnormalize=True."
        )
    plain, steps, resets = simulator.spaces, simulator.steps, simulator.resets
    centre_sensors(simulator)  # only now, as the saved observations may be normalised ones
    manifest.spaces, manifest.resets = simulator.spaces, manifest.resets + simulator.resets - resets
    if simulator.steps > steps:
        manifest.ledger["check"] = manifest.ledger.get("check", 0) + simulator.steps - steps
    count = min(asked.checkpoints, len(usable))
    models, actors = [usable[(i + 1) * len(usable) // count - 1] for i in range(count)], []
    for model in models:
        statistics = read_statistics(file) if (file := files[model.path]) else None
        tensors = read_weights(model.path)
        with reading(model.path):
            snapshot = Snapshot(model.design, tensors, statistics, simulator.spaces)
            actors.append(snapshot.actor())
        guessed = statistics and not is_numbered(model.path) and not (given and model.path == last)
        if guessed and not saw_through(model, *replace(snapshot, spaces=plain).normaliser()):
            raise SurefootError(
                f"{file} does not fit the last observations of {model.path}, so it may be left "
                "from another training. Name the model's statistics with --vecnormalize. If "
                "observations were not normalised, say so with --no-normalized."
            )
    return models, actors


def _buffered(
    saved: Sequence[Saved],
    models: Sequence[Saved],
    given: RunLike | None,
    simulator: Simulator,
    manifest: Manifest,
) -> list[Transitions | None] | None:
    """Each model's rows from the latest buffer. Earlier ones overlap it, and are not read."""
    if given == "none":
        return None
    owners = [(saved[-1], Path(given).expanduser())] if given else []
    beside = ((model, sidecar(model.path, "replay_buffer")) for model in reversed(saved))
    owner, file = next((pair for pair in (*owners, *beside) if pair[1]), (saved[-1], None))
    if file is None:
        return None
    try:
        each = read_buffer(file, simulator)
    except UnusableBuffer as reason:
        manifest.notes.append(f"The replay buffer {file.name} was not used: {reason}.")
        return None
    queue, length = EpisodeQueue(len(each)), len(each[0].obs)
    # A checkpoint's buffer lacks the step during which it was saved.
    lost = owner.steps // len(each) - is_numbered(owner.path) - length
    ends = [min(max(model.steps // len(each) - lost, 0), length) for model in models[:-1]]
    windows = []
    for first, last in zip([0, *ends], [*ends, length], strict=True):
        for index, rows in enumerate(each):
            queue.add(index, take(rows, slice(first, last)))
        windows.append(queue.release(unfinished=True))
    manifest.resets += sum(int(np.sum(rows.origin == Origin.OWN)) for rows in each)
    return windows


def _collected(
    actors: Sequence[Actor], simulator: Simulator, asked: ImportSettings, manifest: Manifest
) -> list[Transitions | None]:
    """Each model's equal share of the budget, as rows that it gathered itself."""
    windows: list[Transitions | None] = []
    for index, actor in enumerate(actors):
        steps, rng = (asked.steps + index) // len(actors), stream(asked.seed, "collect", index)
        windows.append(rows := collect(simulator, actor, steps, rng) if steps else None)
        if rows is not None:
            _count(manifest, "collection", rows)
    manifest.notes.append(
        f"With no replay buffer to read, the log was collected in {asked.steps:,} steps (--steps)."
    )
    return windows


def _count(manifest: Manifest, purpose: str, rows: Transitions) -> None:
    manifest.ledger[purpose] = manifest.ledger.get(purpose, 0) + len(rows.obs)
    manifest.resets += int(np.count_nonzero(rows.origin))
