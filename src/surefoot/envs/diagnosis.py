"""`surefoot.check`: trying a simulator with random actions, for all that would mislead training."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, Literal

import numpy as np

from surefoot.core.arrays import Actions, Array, PerRow, stream
from surefoot.core.errors import SurefootError
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.records import Origin, Transitions, join, one_start, take
from surefoot.core.results import CheckResult, Finding
from surefoot.core.settings import CheckSettings
from surefoot.core.state_space import StateSpace
from surefoot.envs.checker import agree, blaming, check_or_drop, ignored_mask
from surefoot.envs.discovery import discover
from surefoot.envs.gymnax_envs import GymnaxEnv
from surefoot.envs.rollouts import play
from surefoot.envs.simulator import Simulator
from surefoot.envs.spaces import adopt_mask, centre_sensors, check_action_limits
from surefoot.envs.task import EnvLike, Task, open_simulator
from surefoot.envs.vector import GymVectorEnv
from surefoot.envs.vectorised.remote import is_stand_in

_Said = tuple[Literal["ok", "warning", "error"], str]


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
        start = self._wide(1)[0] if self._space and self._space.has_box else None
        if self._space and start is None:  # an early snapshot, as one may hold a clock
            start = self._rows.state[self._visited[0]]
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
