"""The log of an earlier run, in another simulator's centre and units."""

from dataclasses import replace

import msgspec
import numpy as np
from gymnasium.envs.registration import parse_env_id

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile
from surefoot.core.records import Origin, Transitions, join, transitions
from surefoot.core.spaces import Spaces
from surefoot.envs.identity.reopening import rule_difference, variant_difference
from surefoot.envs.simulator import Simulator
from surefoot.runs.run import Run
from surefoot.training.logged.failures import failures
from surefoot.training.logged.rows import check_size, check_task, policy_actions, with_mask


def read_run(run: Run, simulator: Simulator) -> Transitions:
    """All that it learned from. Rows keep their failures if the run had the simulator's rule."""
    run = run.logged(and_own=True)
    manifest, ours = run.manifest, simulator.spaces
    theirs, name = manifest.spaces, f"The run {run.path}"
    task = parse_env_id(manifest.task.name)[1] if manifest.task.registered else None
    check_task(name, task, theirs, simulator)
    # No excerpt is replayed, so the simulator's class has to tell.
    unplayed = msgspec.structs.replace(manifest, identity=replace(manifest.identity, first=()))
    if differs := variant_difference(unplayed, simulator):
        raise BadFile(f"{name} was logged on another plant. {differs} Pass this one's own data.")
    check_size(run.rows, ours, name)
    order = _order(theirs, ours)
    shift = theirs.centre[order] - ours.centre[ours.sensed]

    def seen(obs: Array) -> Array:
        mask = None
        if theirs.masked and theirs.action.factored >= ours.action.factored:
            mask = obs[:, -theirs.mask_size :]
            mask = ours.encode_mask(mask) if theirs.action.factored else mask
        return with_mask(obs[:, order] + shift, ours, mask)

    def converted(piece: Transitions) -> Transitions:
        obs, next_obs = seen(piece.obs), seen(piece.next_obs)
        flags = piece.terminated, piece.truncated, piece.failed, piece.origin
        return transitions(obs, piece.action, piece.reward, next_obs, *flags)

    rows = join([converted(piece) for piece in run.pieces()])
    rows.origin[0] = rows.origin[0] or Origin.RESUMES
    if theirs.action != ours.action:
        taken = theirs.to_env(rows.action).reshape(len(rows.obs), -1)
        actions = policy_actions(taken, ours, lambda row, i: f"{name}, step {row:,}, action[{i}]")
        rows = rows._replace(action=actions)
    if simulator.failure and not rule_difference(manifest, simulator):
        return rows
    return rows._replace(failed=failures(rows, simulator, run.path))


def _order(theirs: Spaces, ours: Spaces) -> Array:
    """Where each of our sensed coordinates lies in their flat observation."""
    edges = np.cumsum([part.size for part in theirs.observation])
    blocks = np.split(np.arange(edges[-1]), edges[:-1])
    by_path = {part.path: block for part, block in zip(theirs.observation, blocks, strict=True)}
    return np.concatenate([by_path[part.path] for part in ours.observation])
