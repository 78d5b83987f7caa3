"""What an environment's wrappers, arguments and attributes say about its task."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym

from surefoot.core.discrete import MASKS
from surefoot.core.errors import SurefootError
from surefoot.core.state_space import StateSpace
from surefoot.envs import known
from surefoot.envs.identity.parameters import LIMITS
from surefoot.envs.known import Known

# Wrappers that change neither observations, rewards nor termination.
TRANSPARENT = {
    "TimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "Monitor",
    "ChooseStarts",
    "_Cut",
    "VectorCopy",
}


def wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    """Outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def check_interface(env: gym.Env) -> None:
    """Refuse an environment that cannot be seeded, or whose observations a run cannot repeat."""
    name = type(env.unwrapped).__name__
    for space in ("observation_space", "action_space"):
        if not hasattr(env, space):
            raise SurefootError(f"{name} has no `{space}`. Set it in `__init__`.")
    try:
        inspect.signature(env.unwrapped.reset).bind(seed=0)
    except TypeError:
        raise SurefootError(
            f"{name}'s `reset` takes no seed. Define it as `reset(self, *, seed=None, "
            "options=None)`, and begin it with `super().reset(seed=seed)`."
        ) from None
    for wrapper in wrappers(env):
        refuse_running_statistics(wrapper)


def refuse_running_statistics(wrapper: Any) -> None:
    """Refuse Gymnasium's `NormalizeObservation`, of one environment or of several."""
    kinds = gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation
    if isinstance(wrapper, kinds) and wrapper.update_running_mean:
        raise SurefootError(
            "NormalizeObservation keeps statistics that a run cannot store, so the policy "
            "would act wrongly later. Remove it: `train` standardises observations itself, "
            "and SB3's VecNormalize is stored too."
        )


def opaque_wrappers(env: gym.Env) -> list[str]:
    """The names of the wrappers that may change the task."""
    return [name for w in wrappers(env) if (name := type(w).__name__) not in TRANSPARENT]


def declares_mask(env: gym.Env) -> bool:
    """Whether the environment forbids actions through a method or a part of its observation."""
    keys = space.spaces if isinstance(space := env.observation_space, gym.spaces.Dict) else ()
    layers = (*wrappers(env), env.unwrapped)
    return any(name in keys or any(hasattr(one, name) for one in layers) for name in MASKS)


def needs(method: Callable[..., Any]) -> int:
    """How many arguments a method must be given."""
    try:
        parameters = inspect.signature(method).parameters.values()
    except ValueError:  # a compiled simulator's methods may not say
        return 0
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def declared(env: gym.Env) -> tuple[Any, StateSpace | None]:
    """The outermost `failure_rule` and `state_space` that the environment itself declares."""
    layers = [*wrappers(env), env.unwrapped]
    rules = (getattr(layer, "failure_rule", None) for layer in layers)
    rule = next((rule for rule in rules if rule is not None), None)
    for layer in layers:
        if isinstance(space := getattr(layer, "state_space", None), StateSpace):
            covered = opaque_wrappers(env) != opaque_wrappers(layer)
            return rule, replace(space, observe=None) if covered else space
    return rule, None


def built_in(env: gym.Env, altered: Mapping[str, Any]) -> tuple[Known, bool]:
    """What still holds of the built-in knowledge, and whether the task is Gymnasium's own."""
    base = env.unwrapped
    if (task := known.look_up(base)) is None:
        return Known(), False
    wrapped = bool(opaque_wrappers(env))
    arguments = {*(base.spec.kwargs if base.spec else ()), *altered} - {"render_mode"}
    space = task.state_space
    if space and arguments & {"xml_file", *LIMITS}:
        space = replace(space, low=None, high=None, valid=None)
    changed = arguments or not (
        base.spec or task.jax_env
    )  # made by hand, its arguments are unknown
    if space and (wrapped or (changed and not space.integer)):
        space = replace(space, observe=None)
    inner = task.failure and (wrapped or task.reads_env)
    failure = known.InnerRule(env) if inner else task.failure
    return Known(failure, space, task.jax_env), not wrapped and not (arguments and task.jax_env)
