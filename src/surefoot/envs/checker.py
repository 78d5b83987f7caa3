"""Trying a simulator's state space and failure rule before any training.

This takes a few resets, and steps only as a last resort. `surefoot.check` begins with it.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.errors import SurefootError
from surefoot.core.observing import PASS_OBSERVATION
from surefoot.core.records import Transitions, take
from surefoot.core.state_space import StateSpace
from surefoot.envs.inspection import declared, declares_mask, opaque_wrappers
from surefoot.envs.restoring import check_observation, restores
from surefoot.envs.rollouts import play
from surefoot.envs.simulator import Simulator
from surefoot.envs.vector import GymVectorEnv

_PROBES = 3
_MOST_STEPS = 20  # to find a second state, where every reset gives the same one
_OVERWRITTEN = (
    "A wrapper overwrites any start that is set, so the built-in state space is not used."
)
_INCOMPLETE = (
    "In a replay, MuJoCo's own state did not restore this simulator, so it is not used. The task "
    "may keep a goal or a clock elsewhere, which `surefoot check` looks for."
)


class SetterIgnored(SurefootError):
    """Setting a state has no effect."""


class Checked(NamedTuple):
    """What the quick check learned, and what it took."""

    state_size: int
    steps: int = 0
    resets: int = 0
    doubts: tuple[str, ...] = ()


class _Seen(NamedTuple):
    """One row for each of several resets."""

    obs: Array
    states: Array


def quick_check(simulator: Simulator) -> Checked:
    """Raise if the declared failure rule or state space cannot be right."""
    if simulator.jax_env:
        return Checked(simulator.jax_env.state_size)
    if simulator.failure:
        fix = "It must take (obs, action, reward, next_obs, terminated, info)."
        with blaming("Calling the failure rule", fix):
            inspect.signature(simulator.failure).bind(*range(6))
    space = simulator.state_space
    if space is None:
        return Checked(0)
    steps, resets = simulator.steps, simulator.resets
    own = _reset(simulator, [None] * _PROBES)
    if space.inferred and not _is_guess(simulator):
        with blaming("Reading the observation of a set state", PASS_OBSERVATION):
            check_observation(simulator)
    targets = _targets(simulator, space, own)
    placed = _reset(simulator, targets)
    doubts = tuple(_check_setter(targets, own, placed))
    if space.observe:
        _check_observe(simulator, space, placed)
    return Checked(targets.shape[1], simulator.steps - steps, simulator.resets - resets, doubts)


def check_or_drop(simulator: Simulator) -> Checked:
    """`quick_check`, but a built-in state space that does not hold is dropped, with a doubt."""
    env, steps, resets = simulator.env, simulator.steps, simulator.resets
    own = simulator.record.state_space != "built-in" or declared(env)[1]
    guess = _is_guess(simulator)
    if own or not (guess or opaque_wrappers(env)):
        return quick_check(simulator)
    checked = Checked(0, doubts=(_INCOMPLETE if guess else _OVERWRITTEN,))
    with suppress(SurefootError if guess else SetterIgnored):
        if (not guess or restores(simulator)) and not (passed := quick_check(simulator)).doubts:
            checked = passed
    if checked.doubts:
        simulator.forget("state_space")
    return checked._replace(steps=simulator.steps - steps, resets=simulator.resets - resets)


def _is_guess(simulator: Simulator) -> bool:
    """Whether the state space is MuJoCo's own, for a task that Surefoot does not know."""
    space, built_in = simulator.state_space, simulator.record.state_space == "built-in"
    return bool(space and space.inferred and built_in and not declared(simulator.env)[1])


def ignored_mask(simulator: Simulator) -> str | None:
    """What to tell the user, if the environment declares an action mask that the run lacks."""
    if simulator.spaces.masked or not (simulator.masks or declares_mask(simulator.env)):
        return None
    return (
        "The environment declares an action mask, and this run does not obey it. Masks are obeyed "
        "in a new run of `train` with discrete actions, where `action_masks()`, or `action_mask` "
        "in the observation or `info`, gives one from the reset on. Else have `step` make masked "
        "actions harmless, and veto them in use with `load(run, constraint=...)`."
    )


def agree(first: Array, second: Array) -> Array:
    """Elementwise equality, up to single precision's rounding."""
    return np.isclose(first, second, rtol=1e-4, atol=1e-6)


@contextmanager
def blaming(culprit: str, fix: str) -> Iterator[None]:
    """Turn an exception in a user's function into a message that names the function."""
    try:
        yield
    except SurefootError:
        raise
    except Exception as error:
        raise SurefootError(f"{culprit} raised {type(error).__name__}: {error}. {fix}") from error


def _reset(simulator: Simulator, states: Any) -> _Seen:
    """Reset with seeds 0, 1, ..., at each state, or where the simulator likes for None."""
    rows = []
    for seed, state in enumerate(states):
        if state is None:
            obs = simulator.reset(seed)
        else:
            with blaming("The state space's `set`", "It takes (unwrapped env, state)."):
                obs = simulator.reset(seed, state)
        with blaming("The state space's `get`", "It takes the unwrapped env, and gives a vector."):
            rows.append((obs, simulator.state()))
    if len({len(state) for _, state in rows}) > 1 or not len(rows[0][1]):
        raise SurefootError("The state space's `get` must give vectors of one, nonzero length.")
    return _Seen(*map(np.array, zip(*rows, strict=True)))


def _targets(simulator: Simulator, space: StateSpace, own: _Seen) -> Array:
    """States to set, chosen to differ from where the same seeds would start."""
    rng = stream(0, "check")
    if space.has_box:
        if len(space.low) != own.states.shape[1]:
            raise SurefootError(
                f"The state space's bounds have {len(space.low)} coordinates, but its `get` gives "
                f"{own.states.shape[1]}. Bound each one; equal bounds keep a coordinate fixed."
            )
        with blaming("The state space's `valid`", "It takes a batch, one state in each row."):
            return space.sample(_PROBES, rng)
    if not agree(own.states, own.states[0]).all():
        return np.roll(own.states, 1, axis=0)

    def moved(row: Transitions) -> bool:
        over = row.terminated[0] or row.truncated[0]
        return not (over or agree(simulator.state(), own.states[0]).all())

    actions = simulator.spaces.random_actions(_MOST_STEPS, rng)
    rows = play(GymVectorEnv(simulator), _PROBES - 1, None, actions, moved)
    return np.tile(simulator.state(), (_PROBES, 1)) if moved(take(rows, [-1])) else own.states


def _check_setter(targets: Array, own: _Seen, placed: _Seen) -> Iterator[str]:
    """Raise if a set state is ignored. Yield what is only doubtful."""
    asked = ~agree(targets, own.states).all(axis=0)
    ignored = asked & (placed.states == own.states).all(axis=0)
    if ignored.any():
        where = (
            "" if (ignored == asked).all() else f" on coordinates {np.where(ignored)[0].tolist()}"
        )
        raise SetterIgnored(
            f"The state space's `set` has no effect{where}: after setting {_show(targets[0])}, "
            f"`get` gives {_show(placed.states[0])}. Write to the variables that `step` reads."
        )
    if not asked.any():
        yield "The state space's `set` is untested: no second state was found. Give it bounds."
    elif (placed.obs == own.obs).all() and (own.obs != own.obs[0]).any():
        raise SurefootError(
            "The state space's `set` returns the observation of the reset before it. "
            "Compute the observation after writing the state."
        )
    if (altered := ~agree(placed.states, targets).all(axis=1)).any():
        row = np.argmax(altered)
        yield (
            f"After setting {_show(targets[row])}, the state space's `get` gives "
            f"{_show(placed.states[row])}. Check that `get` and `set` share one order and units."
        )


def _check_observe(simulator: Simulator, space: StateSpace, placed: _Seen) -> None:
    assert space.observe is not None
    fix = "It takes a batch of states, and gives the observations that `reset` would."
    with blaming("The state space's `observe`", fix):
        batch = space.observe(placed.states.copy())
    try:
        claimed, _ = simulator.spaces.flatten(batch)
    except SurefootError as error:
        raise SurefootError(f"The state space's `observe` does not fit. {error}") from error
    if len(claimed) != _PROBES:
        raise SurefootError(
            f"The state space's `observe` gave {len(claimed)} rows for {_PROBES} states. {fix}"
        )
    wrong = ~agree(claimed, placed.obs) & simulator.spaces.sensed
    if wrong.any():  # noisy sensors may differ by about as much as they do from themselves
        scatter = np.ptp(_reset(simulator, [placed.states[0]] * 8).obs, axis=0)
        wrong &= np.abs(claimed - placed.obs) > 3 * scatter
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise SurefootError(
            f"The state space's `observe` disagrees with the simulator: for the state "
            f"{_show(placed.states[row])} it gives {claimed[row, column]:.6g} at coordinate "
            f"{column}, not {placed.obs[row, column]:.6g}. Correct it, or leave it out."
        )


def _show(state: Array) -> str:
    shown = ", ".join(f"{value:.4g}" for value in state[:12])
    return f"[{shown}{', ...' * (len(state) > 12)}]"
