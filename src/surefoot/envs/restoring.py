"""Confirming by replay what Surefoot has inferred about a simulator's state."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.attributes import numbers
from surefoot.core.observing import PASS_OBSERVATION, UnknownObservation, dm_control_of, has_mujoco
from surefoot.core.records import Transitions, take
from surefoot.envs.patching import overhearing
from surefoot.envs.rollouts import play
from surefoot.envs.simulator import Simulator
from surefoot.envs.vector import GymVectorEnv

AHEAD = 3  # steps that a restored state must repeat
_READINGS = 8  # of a noisy sensor


class Moment(NamedTuple):
    """A place in the middle of an episode, and how the episode went on."""

    seed: int
    kept: Any  # what was read of the simulator there
    random_state: Any
    rows: Transitions


def moment(simulator: Simulator, seed: int, steps: int, keep: Callable[[], Any]) -> Moment | None:
    """The latest moment in so many random steps that has some steps ahead of it."""
    seen: list[tuple[Any, Any]] = []
    actions = simulator.spaces.random_actions(steps, stream(seed, "moment"))

    def note(_: Transitions) -> None:
        seen.append((keep(), copy.deepcopy(simulator.random_state)))

    rows = play(GymVectorEnv(simulator), seed, None, actions, note)
    if len(seen) < 2:
        return None
    first = max(len(seen) - AHEAD, 1)
    return Moment(seed, *seen[first - 1], take(rows, slice(first, None)))


def goes_on(simulator: Simulator, moment: Moment) -> bool:
    """Whether the simulator, as it stands, repeats the steps that followed a moment."""
    simulator.random_state, rows = moment.random_state, moment.rows
    lagging = lags(simulator.base)  # a first reward may then measure speed from another position
    for index, action in enumerate(simulator.spaces.to_env(rows.action)):
        obs, reward, terminated, *_ = simulator.step(action if action.shape else action.item())
        rewarded = (lagging and not index) or close(reward, rows.reward[index]).all()
        same = close(obs, rows.next_obs[index]).all() and terminated == rows.terminated[index]
        if not (rewarded and same):
            return False
    return True


def close(first: Array, second: Array) -> Array:
    """Elementwise equality, within what an iterative solver leaves open."""
    return np.isclose(first, second, rtol=1e-4, atol=1e-5)


def restores(simulator: Simulator) -> bool:
    """Whether a state, set after the resets of other seeds, goes on as it did in its episode."""
    with suppress(Exception):  # whatever a guess makes the simulator raise, it was a wrong guess
        check_observation(simulator)
        if found := moment(simulator, 0, 4 * AHEAD, simulator.state):
            for seed in (1, 2, 3):
                simulator.reset(seed, found.kept)
                if not goes_on(simulator, found):
                    return False
            return True
    return False


def check_observation(simulator: Simulator) -> None:
    """Raise unless an inferred `set` gives the simulator's own observation of a state."""
    space, base = simulator.state_space, simulator.base
    assert space is not None
    heard: list[Array] = []
    actions = simulator.spaces.random_actions(AHEAD, stream(0, "check"))
    with overhearing(base, lambda action, obs, *_: heard.append(numbers(obs))):
        play(GymVectorEnv(simulator), 0, None, actions)
    state, wanted = simulator.state(), heard[-1]
    moved = not close(heard[0], wanted).all()
    if lags(base):
        wanted = numbers(base.reset(seed=0)[0])
        simulator.resets += 1
    again = [numbers(space.set(base, simulator.state())) for _ in range(_READINGS)]
    if has_mujoco(base) and base.data.ncon and wanted.shape == again[0].shape:
        wanted = np.where(wanted, wanted, again[0])  # a reset leaves contact forces at zero
    if not _within_noise(wanted, again) or (moved and _stale(simulator, state)):
        raise UnknownObservation(
            f"The observation that Surefoot works out for a state of {type(base).__name__} is not "
            f"the one that the simulator gives there. {PASS_OBSERVATION}"
        )


def lags(base: Any) -> bool:
    """After a step, MuJoCo's positions and forces are a substep old. A set state's are fresh."""
    return has_mujoco(base) or dm_control_of(base) is not None


def _within_noise(wanted: Array, readings: list[Array]) -> bool:
    if wanted.shape != readings[0].shape:
        return False
    scattered = np.abs(wanted - np.mean(readings, axis=0)) <= 3 * np.ptp(readings, axis=0)
    return bool((close(wanted, readings[0]) | scattered).all())


def _stale(simulator: Simulator, state: Array) -> bool:
    """Whether setting another state after a reset leaves the observation as it was."""
    space, base = simulator.state_space, simulator.base
    assert space is not None
    simulator.reset(0)
    own = simulator.state()
    before, after = (numbers(space.set(base, s)) for s in (own, state))
    return np.array_equal(before, after) and not np.array_equal(own, state)
