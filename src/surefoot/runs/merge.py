"""A new, self-contained run out of one or more stored ones."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile, SurefootError
from surefoot.core.networks import Actor
from surefoot.core.records import Origin, Transitions
from surefoot.runs.manifest import Manifest
from surefoot.runs.run import APART, Run
from surefoot.runs.writer import RunWriter

Relabel = Callable[[Transitions], Transitions]
_AFTER_TRAINING = ("validation", "calibration", "sign-off", *set(APART) - {"data"})


def sound_actors(run: Run, note: Callable[[str], None]) -> dict[int, Actor]:
    """The checkpoints that are whole, finite and fit the run's spaces, by index."""
    spaces, actors, reason = run.manifest.spaces, {}, "It holds none: train on with --resume."
    outputs = spaces.action.size
    for index in range(len(run.manifest.checkpoints)):
        try:
            actor = run.actor(index)
            with np.errstate(all="ignore"):
                out = actor.net(actor.normaliser(np.ones((1, spaces.obs_size), np.float32)))
            if out.shape != (1, outputs) or not np.isfinite(out).all():
                raise BadFile("It gives no finite action for the run's spaces.")
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            reason = str(error)
            brief = reason.replace(f"{run.path}{os.sep}", "")
            note(f"Checkpoint {index} of {_name(run)} is broken, and was left out. {brief}")
        else:
            actors[index] = actor
    if not actors:
        raise BadFile(f"{run.path} has no usable checkpoint. {reason}")
    return actors


def _name(run: Run) -> str:
    """What a stored text may say of a run's place."""
    return run.path.resolve().name


def merged_manifest(runs: Sequence[Run], any_name: bool) -> Manifest:
    """An empty manifest for runs of one task. `any_name` lets their environments' names differ."""
    first = runs[0].manifest
    for run in runs[1:]:
        task, pair = run.manifest.task, f"{runs[0].path} and {run.path}"
        spaces = run.manifest.spaces
        sized = spaces.obs_size == first.spaces.obs_size
        if not sized or spaces.centred_at(first.spaces.centre) != first.spaces:
            raise SurefootError(f"{pair} have different spaces. Join runs of one task.")
        if task.name != first.task.name and not any_name:
            raise SurefootError(
                f"{pair} were made on {first.task.name!r} and {task.name!r}. If their policies "
                "serve one task, name its environment as `env`."
            )
    tasks = [run.manifest.task for run in runs]
    return Manifest(
        source=first.source,
        task=replace(
            first.task,
            registered=all(task.registered for task in tasks),
            episode_cap=max(task.episode_cap for task in tasks),
        ),
        variant=list(first.variant),
        identity=first.identity,
        spaces=first.spaces,
        settings=first.settings | ({"joined": True} if len(runs) > 1 else {}),
        status="complete",
    )


def merge(
    writer: RunWriter, runs: Sequence[Run], as_of: int | None, relabel: Relabel | None = None
) -> None:
    """Copy the runs' checkpoints, logs and ledgers, as they stood at step `as_of` of each.

    Every checkpoint keeps its own window. Rows that no copied checkpoint owns go last.
    """
    views = [run if as_of is None else _as_it_stood(run, as_of) for run in runs]
    widths = {piece.state.shape[1] for view in views for piece in view.pieces(0, 1)}

    def shift(view: Run) -> Array:
        return np.float32(view.manifest.spaces.centre - writer.manifest.spaces.centre)

    def adapted(view: Run, rows: Transitions) -> Transitions:
        rows = rows._replace(obs=rows.obs + shift(view), next_obs=rows.next_obs + shift(view))
        if len(widths) > 1:  # only some runs could read the simulator's state
            rows = rows._replace(state=rows.state[:, :0])
        return relabel(rows) if relabel else rows

    def copy(view: Run, first: int, last: int) -> None:
        for rows in _rows(view, first, last):
            writer.append(adapted(view, rows))
            opened = np.isin(rows.origin, (Origin.OWN, Origin.CHOSEN)).sum()
            writer.manifest.resets += 0 if as_of is None else int(opened)
            _ = writer.run  # writes the rows, so that memory holds one piece

    unowned, origins, offset = [], [], 0
    for run, view in zip(runs, views, strict=True):
        actors, entries = sound_actors(view, writer.note), view.manifest.checkpoints
        held, start, edge = len(writer.manifest.checkpoints), 0, 0
        for index, entry in enumerate(entries):
            end = max(edge, min(entry.step, view.rows))
            if index in actors:
                offset += end - edge
                actor = actors[index]
                normaliser = replace(actor.normaliser, mean=actor.normaliser.mean + shift(view))
                actor = replace(actor, normaliser=normaliser)
                writer.add_checkpoint(offset if widths else entry.step, actor, entry.metrics)
            else:
                copy(view, start, edge)
                unowned.append((view, edge, start := end))
            edge = end
        copy(view, start, edge)
        unowned.append((view, edge, view.rows))
        for rows in run.logged().pieces():
            writer.add_data(adapted(view, rows))
        for purpose, steps in _ledger(view, as_of).items():
            writer.count(purpose, steps)
        writer.manifest.resets += run.manifest.resets if as_of is None else 0
        indices = list(range(held, len(writer.manifest.checkpoints)))
        origins.append({"run": _name(run), "as_of": as_of, "checkpoints": indices})
    for stretch in unowned:
        copy(*stretch)
    writer.manifest.results["built_from"] = origins


def _rows(run: Run, first: int, last: int) -> Iterator[Transitions]:
    """A stretch of the log, marked so that it does not seem to follow whatever it is put after."""
    for index, rows in enumerate(run.pieces(first, last) if first < last else ()):
        if index == 0 and rows.origin[0] == Origin.FOLLOWS:
            rows = rows._replace(origin=rows.origin.copy())
            rows.origin[0] = Origin.RESUMES
        yield rows


def _as_it_stood(run: Run, step: int) -> Run:
    """A view of the run at a step of training. An imported log need not hold a row for each."""
    if len(run.manifest.results.get("built_from", ())) > 1:
        raise SurefootError(
            f"{run.path} joins several runs, so it has no one step {step:,}. "
            "Name the original runs together, with `as_of`."
        )
    entries = run.manifest.checkpoints
    taken = [entry.metrics.get("num_timesteps") or entry.step for entry in entries]
    if taken == [entry.step for entry in entries]:
        return run.until(step)
    count = len(list(takewhile(lambda steps: steps <= step, taken)))
    if not count:
        raise SurefootError(f"{run.path} has no checkpoint by step {step:,}. Ask for a later one.")
    view = run.until(entries[count - 1].step)
    view.manifest.checkpoints = entries[:count]
    return view


def _ledger(view: Run, as_of: int | None) -> dict[str, int]:
    """The steps that the run had taken by then."""
    if as_of is None:
        return view.ledger
    most = {"training": as_of, "collection": view.rows}
    return {
        purpose: min(steps, most.get(purpose, steps))
        for purpose, steps in view.ledger.items()
        if purpose not in _AFTER_TRAINING
    }
