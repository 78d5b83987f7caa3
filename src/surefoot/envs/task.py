"""From whatever a user calls an environment, to a `Simulator`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Union

import gymnasium as gym

from surefoot.core.errors import SurefootError
from surefoot.core.imports import import_named, is_import_path
from surefoot.core.protocols import FailureRule
from surefoot.core.spaces import Spaces
from surefoot.core.state_space import StateSpace
from surefoot.core.task_record import TaskRecord
from surefoot.envs import known
from surefoot.envs.describe import describe
from surefoot.envs.known import Known
from surefoot.envs.naming import make_registered
from surefoot.envs.simulator import Simulator

EnvLike = Union[str, gym.Env, "Task", Callable[[], Any]]
DEFAULT_CAP = 1000  # for environments that have no time limit

# Wrappers that change neither observations, rewards nor termination.
TRANSPARENT = {
    "TimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "Monitor",
    "ChooseStarts",
}


@dataclass(frozen=True)
class Task:
    """An environment with its failure rule and state space: one declaration for every command.

    Pass it, or a function that returns it, wherever an environment is asked for. An environment
    may instead declare both itself, as attributes `failure_rule` and `state_space`.

    Args:
        env: A Gymnasium id, `module:factory`, an environment, or a function that makes one.
        failure: `"terminated"`, `"none"`, or `(obs, action, reward, next_obs, terminated, info)
            -> bool`. Known environments have theirs built in.
        state_space: A `StateSpace`, `"none"` or `"built-in"`, which known environments have.
        episode_cap: The longest episode. By default the environment's own limit, or 1,000.
    """

    env: EnvLike
    failure: FailureRule | str | None = None
    state_space: StateSpace | str | None = None
    episode_cap: int | None = None

    def filled_from(self, other: "Task") -> "Task":
        """This task, with what it leaves open taken from `other`."""
        return Task(
            self.env,
            other.failure if self.failure is None else self.failure,
            other.state_space if self.state_space is None else self.state_space,
            self.episode_cap or other.episode_cap,
        )


def open_simulator(task: Task, compiled: bool = True, stored_cap: int | None = None) -> Simulator:
    """Make the task's environment. Outer declarations override inner, stored and built-in ones."""
    task, name, made_here = _resolve(task)
    task = replace(task, episode_cap=task.episode_cap or stored_cap)
    registered = isinstance(task.env, str)
    env: Any = make_registered(task.env) if isinstance(task.env, str) else task.env
    spaces = describe(env.observation_space, env.action_space)
    built_in, pristine = _built_in(env)
    failure, failure_kind = _failure_rule(task.failure, built_in)
    state_space, space_kind = _state_space(task.state_space, built_in)
    stock = registered and pristine and _made_by_gymnasium(env)
    portable = compiled and stock and failure_kind != "custom" and space_kind != "custom"
    return Simulator(
        env=env,
        spaces=spaces,
        record=TaskRecord(
            name=env.spec.id if registered else name,
            registered=registered,
            episode_cap=_episode_cap(env, task),
            failure=failure_kind,
            state_space=space_kind,
        ),
        failure=failure,
        state_space=state_space,
        port=built_in.port if portable else None,
        remake=partial(make_registered, env.spec.id) if stock else None,
        replayable=pristine,
        owns_env=registered or made_here,
        variant=_variant(env),
        cap_assumed=task.episode_cap is None and not _time_limits(env, registered),
    )


def reopen_simulator(
    record: TaskRecord, spaces: Spaces, given: Task | None = None, compiled: bool = True
) -> Simulator:
    """The simulator of a stored run. Nothing is imported unless the user names it in `given`.

    `given.env` may be None, to pass only a rule or a cap for a registered environment.
    """
    given = given or Task(None)  # type: ignore[arg-type]
    if given.env is None:
        if not can_reopen(record):
            raise SurefootError(
                f"This run was made on {record.name!r}, and a run stores no code. Name the "
                "environment, with its failure rule, as `env` (--env module:factory)."
            )
        given = replace(given, env=record.name)
    stored = Task(
        given.env,
        failure=record.failure if record.failure == "terminated" else None,
        # The built-in state space does not stand in for one that the user replaced or ruled out.
        state_space=None if record.state_space == "built-in" else "none",
        episode_cap=record.episode_cap,
    )
    task, name, made_here = _resolve(given)
    simulator = open_simulator(task.filled_from(stored), compiled)
    if not simulator.record.registered:
        simulator.record, simulator.owns_env = replace(simulator.record, name=name), made_here
    if record.failure == "none" and task.failure is None:
        simulator.failure, simulator.record = None, replace(simulator.record, failure="none")
    if record.failure == "custom" and simulator.record.failure != "custom" and not task.failure:
        raise SurefootError(
            "This run has a failure rule of your own, and a run stores no code. "
            "Pass it again as `failure`, or in a `surefoot.Task`."
        )
    if _layout(simulator.spaces) != _layout(spaces):
        raise SurefootError(
            f"The spaces of {simulator.record.name!r} differ from those of {record.name!r}, on "
            "which the run was made. Pass the environment with the wrappers that it trained with."
        )
    return simulator


def can_reopen(record: TaskRecord) -> bool:
    """Whether a stored run's environment can be made without the user naming it."""
    return record.registered and record.name in gym.registry


def _layout(spaces: Spaces) -> object:
    parts = [replace(part, low=(), high=(), dtype="") for part in spaces.observation]
    return parts, replace(spaces.action, dtype="")


def _resolve(task: Task) -> tuple[Task, str, bool]:
    """Follow names, factories and inner tasks to an id or an instance; say if one was called."""
    name, made_here = "", False
    for _ in range(10):
        env = task.env
        if isinstance(env, gym.Env):
            label = env.spec.id if env.unwrapped.spec and env.spec else type(env.unwrapped).__name__
            return task, name or label, made_here
        if isinstance(env, Task):
            task = replace(task.filled_from(env), env=env.env)
        elif isinstance(env, str):
            if not is_import_path(env):
                return task, env, made_here
            name, task = name or env, replace(task, env=import_named(env))
        elif callable(env):
            made_here, task = True, replace(task, env=env())
        else:
            break
    raise SurefootError(
        f"Expected a Gymnasium id, one environment or a function that makes one, but got "
        f"{type(task.env).__name__}. For a vector environment, pass what makes one of its copies."
    )


def _wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _made_by_gymnasium(env: gym.Env) -> bool:
    """A function registered as the entry point may have changed what it made."""
    assert env.spec is not None
    entry = env.spec.entry_point
    return entry is type(env.unwrapped) or str(entry).startswith("gymnasium.envs.")


def _variant(env: gym.Env) -> tuple[str, ...]:
    spec = env.unwrapped.spec
    arguments = [
        f"{name}={value!r}"
        for name, value in sorted(spec.kwargs.items() if spec else ())
        if name != "render_mode" and isinstance(value, int | float | str)
    ]
    wrappers = (type(wrapper).__name__ for wrapper in _wrappers(env))
    return *arguments, *(name for name in wrappers if name not in TRANSPARENT)


def _built_in(env: gym.Env) -> tuple[Known, bool]:
    """What still holds of the built-in knowledge, and whether the task is Gymnasium's own."""
    base = env.unwrapped
    found = known.look_up(base)
    declared = getattr(base, "state_space", None)
    task = found or Known(
        _failure_rule(getattr(base, "failure_rule", None), Known())[0],
        declared if isinstance(declared, StateSpace) else None,
    )
    wrapped = any(type(wrapper).__name__ not in TRANSPARENT for wrapper in _wrappers(env))
    arguments = set(base.spec.kwargs if base.spec else ()) - {"render_mode"}
    space = task.state_space
    if space and found and "xml_file" in arguments:
        space = replace(space, low=None, high=None)  # another model has other coordinates
    altered = arguments or not (base.spec or task.port)  # made by hand, its arguments are unknown
    if space and (wrapped or (found and altered and not space.integer)):
        space = replace(space, observe=None)
    # A wrapper may change the rewards and observations that a rule reads.
    failure = None if found and wrapped and task.failure is not known.terminated else task.failure
    pristine = found is not None and not wrapped and not (arguments and task.port)
    return Known(failure, space, task.port), pristine


def _failure_rule(
    given: Any, built_in: Known
) -> tuple[FailureRule | None, Literal["none", "terminated", "built-in", "custom"]]:
    if given is None:
        return built_in.failure, "built-in" if built_in.failure else "none"
    if given == "none":
        return None, "none"
    if given == "terminated":
        return known.terminated, "terminated"
    rule = import_named(given) if isinstance(given, str) and is_import_path(given) else given
    if not callable(rule):
        raise SurefootError(
            f"`failure` cannot be {given!r}. Use 'terminated', 'none', or a function "
            "(obs, action, reward, next_obs, terminated, info) -> bool, or module:function."
        )
    return rule, "custom"


def _state_space(
    given: Any, built_in: Known
) -> tuple[StateSpace | None, Literal["none", "built-in", "custom"]]:
    if given is None or given == "built-in":
        return built_in.state_space, "built-in" if built_in.state_space else "none"
    if given == "none":
        return None, "none"
    space = import_named(given) if isinstance(given, str) else given
    if not isinstance(space, StateSpace):
        raise SurefootError(
            f"`state_space` must be a surefoot.StateSpace or 'none', not {type(space).__name__}."
        )
    return space, "custom"


def _time_limits(env: gym.Env, registered: bool = False) -> list[int]:
    """The limits in force, and for a registered id the one that was left off in making it."""
    limits = [w._max_episode_steps for w in _wrappers(env) if isinstance(w, gym.wrappers.TimeLimit)]
    listed = registered and env.spec and gym.spec(env.spec.id).max_episode_steps
    return [*limits, listed] if listed else limits


def _episode_cap(env: gym.Env, task: Task) -> int:
    if task.episode_cap is None:
        return min(_time_limits(env, isinstance(task.env, str)), default=DEFAULT_CAP)
    limits = _time_limits(env)
    if limits and min(limits) < task.episode_cap:
        raise SurefootError(
            f"The episode cap is {task.episode_cap:,}, but the environment's own time limit ends "
            f"episodes at {min(limits):,} steps. Make it with "
            f"gymnasium.make(..., max_episode_steps={task.episode_cap})."
        )
    return task.episode_cap
