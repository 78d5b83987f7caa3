"""Trying a simulator's state space and failure rule before any training.

`train` runs the first check, `quick_check`, which takes a few resets and steps only as a last
resort. `surefoot.check` runs them all.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Literal, NamedTuple

import numpy as np

from surefoot.core.arrays import Actions, Array, PerRow, stream
from surefoot.core.errors import SurefootError
from surefoot.core.observing import PASS_OBSERVATION
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.records import Origin, Transitions, join, one_start, take
from surefoot.core.results import CheckResult, Finding
from surefoot.core.settings import CheckSettings
from surefoot.core.state_space import StateSpace
from surefoot.envs.discovery import discover
from surefoot.envs.gymnax_envs import GymnaxEnv
from surefoot.envs.inspection import declared, declares_mask, opaque_wrappers
from surefoot.envs.restoring import check_observation, restores
from surefoot.envs.rollouts import play
from surefoot.envs.simulator import Simulator
from surefoot.envs.spaces import adopt_mask, centre_sensors, check_action_limits
from surefoot.envs.task import EnvLike, Task, open_simulator
from surefoot.envs.vector import GymVectorEnv
from surefoot.envs.vectorised.remote import is_stand_in

_Said = tuple[Literal["ok", "warning", "error"], str]
_PROBES = 3
_MOST_STEPS = 20  # to find a second state, where every reset gives the same one
_OVERWRITTEN = (
    "A wrapper overwrites any start that is set, so the built-in state space is not used."
)
_INCOMPLETE = (
    "In a replay, MuJoCo's own state did not restore this simulator, so it is not used. The task "
    "may keep a goal or a clock elsewhere, which `surefoot check` looks for."
)


def check(
    env: EnvLike,
    *,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    **settings: Any,
) -> CheckResult:
    """Try the real simulator with random actions, and say what would mislead training.

    Args:
        env: A Gymnasium id, an environment, a function that makes one, `module:factory`,
            or a `Task`.
        failure: The failure rule, as for `train`.
        state_space: The state space, as for `train`.
        **settings: `steps` (the most to take), `seed` and `episode_cap`.

    Returns:
        `"findings"`, each with a `"check"`, a `"status"` (ok, warning or error) and a
        `"message"`; `"ok"`, which is false after an error; and the `"steps"` and `"resets"` taken.
    """
    asked = parse(CheckSettings, settings)
    task = Task(env, failure, state_space, asked.episode_cap)
    findings: list[Finding] = []
    with closing(open_simulator(task, compiled=False)) as simulator:
        check_action_limits(simulator.spaces)
        for name, examine in _Checker(simulator, asked).checks():
            try:
                with blaming("The simulator or its failure rule", "Fix it, and check again."):
                    found = list(examine())
            except SurefootError as error:
                found = [("error", str(error))]
            findings += [{"check": name, "status": s, "message": text} for s, text in found]
            if not (ok := all(status != "error" for status, _ in found)):
                break  # later checks would only repeat the fault
    return {
        "ok": ok,
        "env": simulator.record.name,
        "failure": simulator.record.failure,
        "state_space": simulator.record.state_space,
        "findings": findings,
        "steps": simulator.steps,
        "resets": simulator.resets,
    }


class _Checker:
    """The checks, in the order that they run. Each has its own share of the steps."""

    def __init__(self, simulator: Simulator, settings: CheckSettings) -> None:
        self._simulator, self._space = simulator, simulator.state_space
        self._rng, self._share = stream(settings.seed, "check"), settings.steps // 25
        self._most_steps = settings.steps

    def checks(self) -> Iterator[tuple[str, Callable[[], Iterator[_Said]]]]:
        yield from (
            (c.__name__, c) for c in (self.declaration, self.failure, self.mask, self.replay)
        )
        if self._space:
            yield from ((c.__name__, c) for c in (self.effect, self.restore, self.starts))
        elif not (isinstance(self._simulator.base, GymnaxEnv) or is_stand_in(self._simulator.base)):
            yield "state", self.state

    def declaration(self) -> Iterator[_Said]:
        adopt_mask(self._simulator)
        centre_sensors(self._simulator)
        self._env = GymVectorEnv(self._simulator, reads_state=True)  # in the spaces as they now are
        doubts = check_or_drop(self._simulator).doubts
        self._space = self._simulator.state_space
        yield from (("warning", doubt) for doubt in doubts)
        if self._space is None:
            yield "warning", "There is no `state_space`, so Surefoot cannot choose starts."
        elif not doubts:
            also = ", and `observe` matches the simulator" if self._space.observe else ""
            yield "ok", f"A set state reads back{also}."

    def failure(self) -> Iterator[_Said]:
        """Random episodes, every other one from a wide start where there is a box."""
        simulator, left = self._simulator, 16 * self._share
        episodes: list[Transitions] = []
        self._after: list[tuple[int, Any]] = []  # each row's seed, and `np_random` after it

        def note(_: Transitions) -> None:
            self._after.append((seed, simulator.random_state))

        while left:
            boxed = self._space and self._space.has_box and len(episodes) % 2
            start, seed = self._wide(1)[0] if boxed else None, self._seed()
            episodes.append(play(self._env, seed, start, self._actions(min(left, 1000)), note))
            left -= len(episodes[-1].obs)
        self._rows = rows = join(episodes)
        self._visited = np.flatnonzero((rows.origin == Origin.FOLLOWS) | rows.origin.all())
        failed, ended = sum(episode.failed.any() for episode in episodes), rows.terminated.sum()
        seen = f"Of {len(episodes):,} random episodes, {ended:,} terminated"
        if self._simulator.failure is None:
            fix = "failure='terminated' if that means failing, or a function"
            yield "warning", f"{seen}. There is no failure rule to judge risk by. Declare {fix}."
        elif not failed:
            yield "warning", f"{seen} and none failed. Check the rule, or widen the bounds."
        elif rows.failed.all():
            yield "error", "The failure rule held at every step. Return True only on a failure."
        else:
            yield "ok", f"{seen} and {failed:,} failed."

    def mask(self) -> Iterator[_Said]:
        if text := ignored_mask(self._simulator):
            yield "warning", text
        elif self._simulator.spaces.masked:
            yield "ok", "The action mask is read at every step, and will be obeyed."

    def replay(self) -> Iterator[_Said]:
        seed, actions = self._seed(), self._actions(self._share)
        start = self._wide(1)[0] if self._space else None
        first, second = (play(self._env, seed, start, actions) for _ in range(2))
        shared = slice(min(len(first.obs), len(second.obs)))
        if not (same := _same(take(first, shared), take(second, shared))).all():
            raise SurefootError(
                "Two replays of one seed, start and actions first differ at step "
                f"{same.argmin() + 1}. Draw random numbers from `self.np_random`, and have `reset` "
                "clear all state."
            )
        yield "ok", f"Two replays of one seed, start and actions agree for {len(same):,} steps."

    def state(self) -> Iterator[_Said]:
        found, text = discover(self._simulator, self._most_steps - self._simulator.steps)
        yield "ok" if found else "warning", text

    def effect(self) -> Iterator[_Said]:
        """A setter and getter can agree on a variable that the dynamics never read."""
        ignored = []
        for start in self._wide(min(self._share // 2, 8)):
            seed, actions = self._seed(), self._actions(1)
            own, placed = (play(self._env, seed, state, actions) for state in (None, start))
            if not agree(own.state, start).all():
                ignored.append(all(map(np.array_equal, own[2:7], placed[2:7])))  # reward to failed
        seen = self._rows.next_obs[self._visited]
        if ignored and all(ignored) and np.ptp(seen, axis=0).any():
            raise SurefootError(
                "The state space's `set` has no effect on the next step. "
                "Write to the variables that `step` reads."
            )
        yield "ok", "The simulator goes on from a set state."

    def restore(self) -> Iterator[_Said]:
        """A whole state, with the same random numbers, must repeat a step from mid-episode."""
        picks = self._rng.permutation(self._visited)[: min(self._share, 32)]
        env, differing = np.zeros(1, int), 0
        for index in picks:
            row = take(self._rows, [index])
            self._env.reset(env, one_start(self._after[index][0], row.state[0]))
            if not row.origin[0]:
                self._simulator.random_state = self._after[index - 1][1]
            differing += not _same(self._env.step(env, row.action), row)[0]
        if differing:
            fix = "If `get` and `set` leave out a variable, add it; else `reset` decides it."
            seen = f"{differing} of {len(picks)} restored states went on differently."
            yield "warning", f"{seen} {fix}"
        else:
            yield "ok", f"{len(picks)} restored states went on as they had in mid-episode."

    def starts(self) -> Iterator[_Said]:
        starts = self._wide(min(2 * self._share, 200))
        steps = (play(self._env, self._seed(), start, self._actions(1)) for start in starts)
        ended = sum(step.terminated[0] for step in steps)
        seen = f"{ended} of {len(starts)} wide starts terminate at their first step."
        if ended > len(starts) / 4:
            yield "warning", f"{seen} Narrow the bounds, or rule such states out with `valid`."
        else:
            yield "ok", seen

    def _wide(self, count: int) -> Array:
        assert self._space is not None
        visited = () if self._space.has_box else self._rows.state[self._visited]
        return self._space.sample(count, self._rng, visited)

    def _actions(self, count: int) -> Actions:
        return self._simulator.spaces.random_actions(count, self._rng)

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))


def _same(first: Transitions, second: Transitions) -> PerRow:
    """Which steps led to the same place, within what an iterative solver leaves open."""
    close = np.isclose(first.next_obs, second.next_obs, rtol=1e-4, atol=1e-4).all(axis=1)
    return close & (first.terminated == second.terminated)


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
