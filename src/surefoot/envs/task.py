"""From whatever a user calls an environment, to a `Simulator`."""

import importlib
import inspect
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Literal, Union

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id
from gymnasium.wrappers import TimeLimit

from surefoot.core.errors import SurefootError, install_hint, suggestion
from surefoot.core.imports import find_locally, import_named, imported, is_import_path
from surefoot.core.observing import dm_control_of
from surefoot.core.options import Count, parse
from surefoot.core.protocols import FailureRule
from surefoot.core.records import TaskRecord
from surefoot.core.state_space import StateSpace
from surefoot.envs import inspection, known, mujoco_state
from surefoot.envs.gymnax_envs import GymnaxEnv, is_gymnax
from surefoot.envs.identity.parameters import alterations, made_by_gymnasium
from surefoot.envs.identity.variant import variant_of
from surefoot.envs.known import Known
from surefoot.envs.physics import Parameters, parameters_of
from surefoot.envs.simulator import Simulator
from surefoot.envs.spaces import describe
from surefoot.envs.vectorised.opening import label, open_vector

EnvLike = Union[str, gym.Env, gym.vector.VectorEnv, tuple[Any, Any], "Task", Callable[[], Any]]
DEFAULT_CAP = 1000  # for environments that have no time limit
DM_CONTROL = "dm_control/"  # the ids that importing Shimmy registers


@dataclass(frozen=True)
class _Cap:
    episode_cap: Count | None = None


@dataclass(frozen=True)
class Task:
    """An environment with its failure rule and state space: one declaration for every command.

    Pass it, or a function that returns it, wherever an environment is asked for. An environment
    may instead declare both itself, as attributes `failure_rule` and `state_space`.

    Args:
        env: A Gymnasium id, `module:factory`, an environment, a vector environment, gymnax's
            `(env, params)`, or a function that makes one.
        failure: `"terminated"`, `"none"`, or `(obs, action, reward, next_obs, terminated, info)
            -> bool`. Known environments have theirs built in.
        state_space: A `StateSpace`, `"none"` or `"built-in"`, which known environments have.
        episode_cap: The longest episode. By default the environment's own limit, or 1,000.
        parameters: What the perturbation `physics` scales: attribute paths such as `"pump.lag"`,
            or a function `(env, scale)`. MuJoCo and classic control have theirs built in.
        observation_names: One for each number of an observation, for `replay`.
        action_names: Likewise for an action.
    """

    env: EnvLike | None  # None only inside Surefoot, for a stored run's own
    failure: FailureRule | str | None = None
    state_space: StateSpace | str | None = None
    episode_cap: int | None = None
    parameters: Parameters | Sequence[str] | str | None = None
    observation_names: Sequence[str] | None = None
    action_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        checked = parse(_Cap, {"episode_cap": self.episode_cap})
        object.__setattr__(self, "episode_cap", checked.episode_cap)

    def filled_from(self, other: "Task") -> "Task":
        """This task, with what it leaves open taken from `other`."""
        unset = [field.name for field in fields(self)[1:] if getattr(self, field.name) is None]
        return replace(self, **{name: getattr(other, name) for name in unset})


def open_simulator(task: Task, compiled: bool = True, stored_cap: int | None = None) -> Simulator:
    """Make the task's environment. Outer declarations override inner, stored and built-in ones."""
    reopen = partial(open_simulator, task, False, stored_cap)
    task, name, made_here = resolve(task)
    task = replace(task, episode_cap=task.episode_cap or stored_cap)
    if isinstance(task.env, gym.vector.VectorEnv):
        return open_vector(task, name, made_here, open_simulator)
    registered = isinstance(task.env, str)
    env: Any = make_registered(task.env) if isinstance(task.env, str) else task.env
    inspection.check_interface(env)
    cap, cap_assumed = _episode_cap(env, task)
    spaces = describe(env.observation_space, env.action_space)
    altered = {} if registered else alterations(env.unwrapped)
    built_in, pristine = inspection.built_in(env, altered)
    own_rule, own_space = inspection.declared(env)
    own_space = own_space or built_in.state_space or mujoco_state.state_space(env.unwrapped)
    built_in = Known(_failure_rule(own_rule, built_in)[0], own_space, built_in.jax_env)
    failure, failure_kind = _failure_rule(task.failure, built_in)
    state_space, space_kind = _state_space(task.state_space, built_in)
    stock = registered and pristine and made_by_gymnasium(env.unwrapped)
    portable = compiled and stock and failure_kind != "custom" and space_kind != "custom"
    jax_env = built_in.jax_env if portable else None
    remake: Any = partial(make_registered, env.spec.id) if stock else None
    if isinstance(env, GymnaxEnv):  # pure functions, so any number of copies is safe
        pristine, remake = True, env.copy
        portable = compiled and not (state_space or inspection.declares_mask(env))
        jax_env = env.compiled(spaces, failure) if portable else None
    return Simulator(
        env=env,
        spaces=spaces,
        record=TaskRecord(
            name=env.spec.id if registered else name,
            registered=registered,
            episode_cap=cap,
            failure=failure_kind,
            state_space=space_kind,
        ),
        failure=failure,
        state_space=state_space,
        jax_env=jax_env,
        remake=remake,
        reopen=reopen,
        parameters=parameters_of(env.unwrapped, task.parameters),
        observation_names=task.observation_names or (),
        action_names=task.action_names or (),
        replayable=pristine,
        owns_env=registered or made_here,
        altered=altered,
        variant=variant_of(env, failure),
        cap_assumed=cap_assumed,
    )


def resolve(task: Task) -> tuple[Task, str, bool]:
    """Follow names, factories and inner tasks to an id or an instance; say if one was called."""
    name, made_here = "", False
    for _ in range(10):
        env = task.env
        if is_gymnax(env):
            pair = env if isinstance(env, tuple | list) else [env]
            task = replace(task, env=(env := GymnaxEnv(*pair)))
        if isinstance(env, gym.Env | gym.vector.VectorEnv):
            return task, name or _label(env), made_here
        if isinstance(env, Task):
            task = replace(task.filled_from(env), env=env.env)
        elif isinstance(env, str):
            if not is_import_path(env):
                return task, env, made_here
            name, task = name or env, replace(task, env=import_named(env))
        elif callable(env):
            made_here, task = True, replace(task, env=_call(env))
        else:
            break
    if any(cls.__module__.partition(".")[0] == "gym" for cls in type(task.env).__mro__):
        raise SurefootError(
            f"{type(task.env).__name__} is written for the old `gym` package. Port it to "
            "gymnasium.Env, or wrap it with Shimmy: shimmy.GymV26CompatibilityV0(env=env), or "
            "GymV21CompatibilityV0 if its `step` returns four values."
        )
    raise SurefootError(
        f"Expected a Gymnasium id, an environment or a function that makes one, but got "
        f"{type(task.env).__name__}. For a vector environment that is not Gymnasium's, pass what "
        "makes one of its copies, with `n_envs`."
    )


def _label(env: Any) -> str:
    if isinstance(env, GymnaxEnv):
        return env.name
    if isinstance(env, gym.vector.VectorEnv):
        return label(env)
    return env.spec.id if env.unwrapped.spec and env.spec else type(env.unwrapped).__name__


def _call(factory: Callable[[], Any]) -> Any:
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        raise SurefootError(
            f"What makes the environment must need no arguments, but it is {error}. "
            "Name a function that calls it with them."
        ) from None
    return factory()


def _failure_rule(
    given: Any, built_in: Known
) -> tuple[FailureRule | None, Literal["none", "terminated", "built-in", "custom"]]:
    if given is None:
        return built_in.failure, "built-in" if built_in.failure else "none"
    if given == "none":
        return None, "none"
    if given == "terminated":
        return known.terminated, "terminated"
    rule = imported(given)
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
    limits = [w._max_episode_steps for w in inspection.wrappers(env) if isinstance(w, TimeLimit)]
    listed = registered and env.spec and gym.spec(env.spec.id).max_episode_steps
    return [*limits, listed] if listed else limits


def _episode_cap(env: gym.Env, task: Task) -> tuple[int, bool]:
    """The cap, and whether it was assumed. It replaces a limit that is ours to change."""
    registered, inner = isinstance(task.env, str), dm_control_of(env.unwrapped)
    if task.episode_cap is None:
        limits = _time_limits(env, registered)
        if inner and math.isfinite(inner._step_limit):
            limits.append(math.ceil(inner._step_limit))
        if isinstance(env, GymnaxEnv) and env.time_limit:
            limits.append(env.time_limit)
        return min(limits, default=DEFAULT_CAP), not limits
    if inner and registered:
        inner._step_limit = max(inner._step_limit, task.episode_cap)
    if isinstance(env, GymnaxEnv):
        env.allow(task.episode_cap)
    limits = _time_limits(env)
    if limits and min(limits) < task.episode_cap:
        raise SurefootError(
            f"The episode cap is {task.episode_cap:,}, but the environment's own time limit ends "
            f"episodes at {min(limits):,} steps. Make it with "
            f"gymnasium.make(..., max_episode_steps={task.episode_cap})."
        )
    return task.episode_cap, False


def make_registered(env_id: str) -> gym.Env:
    """A registered environment with no time limit of its own, which Surefoot then applies."""
    if ":" in env_id:  # Gymnasium's own `module:Name-v0`
        find_locally(env_id)
    try:
        if env_id.startswith(DM_CONTROL):
            importlib.import_module("shimmy")
        return gym.make(env_id, max_episode_steps=-1, disable_env_checker=True)
    except (gym.error.Error, ImportError) as error:
        raise SurefootError(_why_not(env_id, error)) from error
    except TypeError as error:  # Gymnasium raises it anew, with every argument's value
        quoted = " with kwargs (" in str(error) and error.__context__
        raise (quoted or error) from None


def _why_not(env_id: str, error: Exception) -> str:
    if isinstance(error, gym.error.DependencyNotInstalled):
        fix = install_hint("mujoco") if "mujoco" in str(error).lower() else str(error)
        return f"{env_id} needs a package that is not installed. {fix}"
    if env_id.startswith(DM_CONTROL) and not any(i.startswith(DM_CONTROL) for i in gym.registry):
        return f"{env_id} needs two packages. Install them with `pip install shimmy dm-control`."
    if re.fullmatch(r"[\w/.-]+-v\d+", env_id):
        namespace, name, version = parse_env_id(env_id)
        newest = find_highest_version(namespace, name)
        if newest is not None and version is not None and newest > version:
            return f"{env_id} is retired. Use its successor, {get_env_id(namespace, name, newest)}."
    if env_id in gym.registry:
        return f"{env_id} could not be made: {error}"
    return (
        f"No environment {env_id!r} is registered.{suggestion(env_id, gym.registry)} "
        "For your own simulator, name a function that makes it, as module:factory."
    )
