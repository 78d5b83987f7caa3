"""Turning the steps of parallel environments into one log of consecutive episodes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.records import Origin, Transitions, join, take, transitions
from surefoot.core.spaces import Spaces


class EpisodeQueue:
    """Each environment's rows, held until they can enter the log.

    Episodes leave in the order in which they ended, so the log does not depend on when `release`
    is called.
    """

    def __init__(self, count: int) -> None:
        self._held: list[list[Transitions]] = [[] for _ in range(count)]
        self._latest = -1  # the environment of the log's last row

    def add(self, index: int, rows: Transitions) -> None:
        """Take in an environment's next rows. All environments advance in step."""
        self._held[index].append(rows)

    def release(self, unfinished: bool) -> Transitions | None:
        """The rows of the episodes that have ended and, if asked, of the others too."""
        indices = [index for index, pieces in enumerate(self._held) if pieces]
        if not indices:
            return None
        each = [join(self._held[index]) for index in indices]
        waits = np.concatenate([_steps_since_end(rows) for rows in each])
        owner = np.repeat(indices, [len(rows.obs) for rows in each])
        rows = join(each)
        leaves = (waits >= 0) | unfinished | (len(self._held) == 1)
        for index in indices:
            kept = np.flatnonzero(~leaves & (owner == index))
            self._held[index] = [take(rows, kept)] if len(kept) else []
        order = np.flatnonzero(leaves)[np.argsort(-waits[leaves], kind="stable")]
        if not len(order):
            return None
        rows, owner = take(rows, order), owner[order]
        switches = np.diff(owner, prepend=self._latest) != 0
        rows.origin[switches & (rows.origin == Origin.FOLLOWS)] = Origin.RESUMES
        self._latest = owner[-1]
        return rows


def _steps_since_end(rows: Transitions) -> Array:
    """For each row, how long ago its episode ended; -1 if it has not."""
    ends = np.flatnonzero(rows.terminated | rows.truncated)
    ago = np.append(len(rows.obs) - 1 - ends, -1)
    return ago[np.searchsorted(ends, np.arange(len(rows.obs)))]


def pack(obs: Array, next_obs: Array, action: Array, scalars: Sequence[Any], state: Array) -> bytes:
    """One step as bytes, which cost little to copy or to send. `unpack` names the scalars."""
    return np.concatenate([obs, next_obs, np.ravel(action), scalars, state], dtype=float).tobytes()


def unpack(steps: Sequence[bytes], spaces: Spaces) -> Transitions:
    """The rows of packed steps."""
    table = np.frombuffer(b"".join(steps)).reshape(len(steps), -1)
    ends = np.cumsum([spaces.obs_size, spaces.obs_size, math.prod(spaces.action.shape), 6])
    obs, next_obs, action, scalars, state = np.split(table, ends, axis=1)
    reward, terminated, truncated, failed, origin, score = scalars.T
    flags = terminated, truncated, failed, origin, state.copy()
    rows = transitions(obs, spaces.from_env(action), reward, next_obs, *flags)
    return rows._replace(score=score.astype(np.float32))


def select(obs: Any, index: Any) -> Any:
    """Index a batch of SB3's observations, which may be a dictionary of batches."""
    if isinstance(obs, dict):
        return {key: part[index] for key, part in obs.items()}
    return obs[index]


def stack(observations: Sequence[Any]) -> Any:
    """Several observations, or batches of them, along a new first axis."""
    if isinstance(observations[0], dict):
        return {key: np.array([obs[key] for obs in observations]) for key in observations[0]}
    return np.array(observations)


def copied(obs: Any) -> Any:
    """A batch of observations that a later step cannot overwrite."""
    return {key: part.copy() for key, part in obs.items()} if isinstance(obs, dict) else obs.copy()
