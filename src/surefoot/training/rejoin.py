"""Bringing a simulator back into the episode that a stopped run left unfinished.

Gymnasium's own simulators repeat it from its seed and actions, which restores even the state that
no vector holds. Any other may be slow, so it takes no step: its declared state is set instead.
"""

import json
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.records import Origin
from surefoot.envs.simulator import Simulator
from surefoot.runs.writer import RunWriter
from surefoot.starts.history import Episode

_LONGEST_REPEAT = 20_000  # steps


class Snapshot(NamedTuple):
    """A simulator's declared state and its random generator. Empty where they cannot be read."""

    state: Array = np.empty(0)
    generator: Array = np.empty(0, np.uint8)  # JSON


def take_snapshot(simulator: Simulator) -> Snapshot:
    """The simulator as it stands."""
    if simulator.state_space and not simulator.port:
        with suppress(Exception):  # a simulator that has died must not stop its run being saved
            generator = json.dumps(simulator.base.np_random.bit_generator.state).encode()
            return Snapshot(simulator.state(), np.frombuffer(generator, np.uint8))
    return Snapshot()


def rejoin(
    simulator: Simulator,
    writer: RunWriter,
    episode: Episode,
    start: tuple[int, Array],
    snapshot: Snapshot,
) -> Array:
    """The observation from which `episode` goes on, or None if a new one has to begin."""
    seed, start_state = start
    if simulator.replayable and episode.length <= _LONGEST_REPEAT:
        return _repeat(simulator, writer, episode, seed, start_state)
    if not snapshot.state.size:
        return None
    obs = simulator.reset(seed, snapshot.state, age=episode.length)
    writer.count("repeated", 0, resets=1)
    simulator.base.np_random.bit_generator.state = json.loads(snapshot.generator.tobytes())
    run = writer.run
    return obs if np.array_equal(obs, run.log(run.rows - 1).next_obs[0]) else None


def _repeat(
    simulator: Simulator, writer: RunWriter, episode: Episode, seed: int, state: Array
) -> Array:
    rows, spaces = writer.run.log(episode.first_step), simulator.spaces
    obs = simulator.reset(seed, state if rows.origin[0] == Origin.CHOSEN else None)
    writer.count("repeated", 0, resets=1)
    with simulator.metered(writer.odometer.add):
        for action, expected in zip(spaces.to_env(rows.action), rows.next_obs, strict=True):
            writer.count("repeated", 1)
            obs = simulator.step(int(action) if spaces.discrete else action).next_obs
            if not np.array_equal(obs, expected):
                return None
    return obs
