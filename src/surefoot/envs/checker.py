"""`surefoot.check`: try a simulator's state space and failure rule before any training."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, Literal, NamedTuple

import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.check_settings import CheckSettings
from surefoot.core.errors import SurefootError
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.state_space import StateSpace
from surefoot.envs.centring import centre_sensors
from surefoot.envs.describe import check_action_limits
from surefoot.envs.quick_check import agree, blaming, check_or_drop, ignored_mask, random_actions
from surefoot.envs.simulator import Outcome, Simulator
from surefoot.envs.task import EnvLike, Task, open_simulator

Finding = tuple[Literal["ok", "warning", "error"], str]


def check(
    env: EnvLike,
    *,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    **settings: Any,
) -> dict[str, Any]:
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
    findings: list[dict[str, str]] = []
    with closing(open_simulator(task, compiled=False)) as simulator:
        check_action_limits(simulator.spaces)
        trial = _Trial(simulator, asked)
        for name, examine in trial.checks():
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


class _Step(NamedTuple):
    """A step, with all that should be needed to repeat it."""

    seed: int
    state: Array
    generator: Any  # the state of the simulator's `np_random`
    action: Any
    outcome: Outcome


class _Trial:
    """The checks, in the order that they run. Each has its own share of the steps."""

    def __init__(self, simulator: Simulator, settings: CheckSettings) -> None:
        self._simulator, self._space = simulator, simulator.state_space
        self._rng, self._share = stream(settings.seed, "check"), settings.steps // 25
        self._visited: list[_Step] = []

    def checks(self) -> Iterator[tuple[str, Callable[[], Iterator[Finding]]]]:
        yield "declaration", self.declaration
        yield from {"failure": self.failure, "mask": self.mask, "replay": self.replay}.items()
        if self._space:
            yield from {
                "effect": self.effect,
                "restore": self.restore,
                "starts": self.starts,
            }.items()

    def declaration(self) -> Iterator[Finding]:
        centre_sensors(self._simulator)
        doubts = check_or_drop(self._simulator).doubts
        self._space = self._simulator.state_space
        yield from (("warning", doubt) for doubt in doubts)
        if self._space is None:
            yield "warning", "There is no `state_space`, so Surefoot cannot choose starts."
        elif not doubts:
            also = ", and `observe` matches the simulator" if self._space.observe else ""
            yield "ok", f"A set state reads back{also}."

    def failure(self) -> Iterator[Finding]:
        """Random episodes, every other one from a wide start where there is a box."""
        episodes: list[list[_Step]] = []
        left = 16 * self._share
        while left:
            boxed = self._space and self._space.has_box and len(episodes) % 2
            start = self._wide(1)[0] if boxed else None
            episodes.append(self._play(self._seed(), start, self._actions(min(left, 1000))))
            left -= len(episodes[-1])
        steps = [step for episode in episodes for step in episode]
        self._visited = [step for episode in episodes for step in episode[1:]] or steps
        failed = sum(any(step.outcome.failed for step in episode) for episode in episodes)
        ended = sum(episode[-1].outcome.terminated for episode in episodes)
        seen = f"Of {len(episodes):,} random episodes, {ended:,} terminated"
        if self._simulator.failure is None:
            fix = "failure='terminated' if that means failing, or a function"
            yield "warning", f"{seen}. There is no failure rule to judge risk by. Declare {fix}."
        elif not failed:
            yield "warning", f"{seen} and none failed. Check the rule, or widen the bounds."
        elif all(step.outcome.failed for step in steps):
            yield "error", "The failure rule held at every step. Return True only on a failure."
        else:
            yield "ok", f"{seen} and {failed:,} failed."

    def mask(self) -> Iterator[Finding]:
        if text := ignored_mask(self._simulator):
            yield "warning", text

    def replay(self) -> Iterator[Finding]:
        seed, actions = self._seed(), self._actions(self._share)
        start = self._wide(1)[0] if self._space else None
        first, second = (self._play(seed, start, actions) for _ in range(2))
        for index, (one, other) in enumerate(zip(first, second, strict=False), 1):
            if not _same(one.outcome, other.outcome):
                raise SurefootError(
                    f"Two replays of one seed, start and actions first differ at step {index}. "
                    "Draw random numbers from `self.np_random`, and have `reset` clear all state."
                )
        yield "ok", f"Two replays of one seed, start and actions agree for {len(first):,} steps."

    def effect(self) -> Iterator[Finding]:
        """A setter and getter can agree on a variable that the dynamics never read."""
        ignored = []
        for start in self._wide(min(self._share // 2, 8)):
            seed, actions = self._seed(), self._actions(1)
            (own,), (placed,) = self._play(seed, None, actions), self._play(seed, start, actions)
            if not agree(own.state, start).all():
                ignored.append(all(map(np.array_equal, own.outcome, placed.outcome)))
        seen = np.array([step.outcome.next_obs for step in self._visited])
        if ignored and all(ignored) and np.ptp(seen, axis=0).any():
            raise SurefootError(
                "The state space's `set` has no effect on the next step. "
                "Write to the variables that `step` reads."
            )
        yield "ok", "The simulator goes on from a set state."

    def restore(self) -> Iterator[Finding]:
        """A whole state, with the same random numbers, must repeat a step from mid-episode."""
        picks = self._rng.permutation(len(self._visited))[: min(self._share, 32)]
        differing = 0
        for step in (self._visited[index] for index in picks):
            self._simulator.reset(step.seed, step.state)
            self._simulator.random_state = step.generator
            differing += not _same(self._simulator.step(step.action), step.outcome)
        if differing:
            fix = "If `get` and `set` leave out a variable, add it; else `reset` decides it."
            yield (
                "warning",
                f"{differing} of {len(picks)} restored states went on differently. {fix}",
            )
        else:
            yield "ok", f"{len(picks)} restored states went on as they had in mid-episode."

    def starts(self) -> Iterator[Finding]:
        starts = self._wide(min(2 * self._share, 200))
        ended = sum(
            self._play(self._seed(), start, self._actions(1))[0].outcome.terminated
            for start in starts
        )
        seen = f"{ended} of {len(starts)} wide starts terminate at their first step."
        if ended > len(starts) / 4:
            yield "warning", f"{seen} Narrow the bounds, or rule such states out with `valid`."
        else:
            yield "ok", seen

    def _play(self, seed: int, start: Array, actions: list[Any]) -> list[_Step]:
        simulator, steps = self._simulator, []
        simulator.reset(seed, start)
        for action in actions:
            before = simulator.state(), simulator.random_state
            steps.append(_Step(seed, *before, action, outcome := simulator.step(action)))
            if outcome.terminated or outcome.truncated:
                break
        return steps

    def _wide(self, count: int) -> Array:
        assert self._space is not None
        visited = () if self._space.has_box else np.array([step.state for step in self._visited])
        return self._space.sample(count, self._rng, visited)

    def _actions(self, count: int) -> list[Any]:
        return random_actions(self._simulator, count, self._rng)

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))


def _same(first: Outcome, second: Outcome) -> bool:
    """Whether two steps led to the same place, within what an iterative solver leaves open."""
    close = np.allclose(first.next_obs, second.next_obs, rtol=1e-4, atol=1e-4)
    return close and first.terminated == second.terminated
