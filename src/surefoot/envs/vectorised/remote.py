"""Stand-ins for copies that cannot be reached: they hold what is known, and simulate nothing."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from gymnasium.wrappers import TimeLimit

from surefoot.core.discrete import MASKS
from surefoot.envs import known
from surefoot.envs.identity.parameters import own_parameters
from surefoot.envs.inspection import TRANSPARENT
from surefoot.envs.patching import patched
from surefoot.envs.vectorised.stepping import Batch

UNREADABLE = "unreadable"  # the copy declares a failure rule that cannot be fetched safely


def is_stand_in(base: Any) -> bool:
    """Whether an unwrapped environment's attributes say nothing of the simulator's state."""
    return getattr(base, "stands_in", False) is True


def named(name: str, env: gym.Env) -> gym.Env:
    """`env` inside a layer that only bears a wrapper's name, by which tasks are told apart."""
    return type(name, (gym.Wrapper,), {})(env)


def _echoing(base: Any, batch: Batch, index: int) -> Any:
    base.step = lambda action: batch.inner[index]
    base.observation_space = batch.base.single_observation_space
    base.action_space, base.stands_in = batch.base.single_action_space, True
    return base


def opaque_copy(batch: Batch, index: int) -> gym.Env:
    """For a vector environment that is one simulator of its own."""
    base = _echoing(type(type(batch.base).__name__, (gym.Env,), {})(), batch, index)
    base.failure_rule = getattr(batch.base, "failure_rule", None)
    limit = getattr(batch.base, "max_episode_steps", None)
    return TimeLimit(base, limit) if limit else base


def _parsed(text: str) -> tuple[list[str], str, str]:
    """Wrappers, class and id, from `<Wrapper<Class<id>>>` or `<Wrapper<Class instance>>`."""
    *layers, last = text.rstrip(">").split("<")[1:] or ["Env instance"]
    if last.endswith(" instance") or not layers:
        return layers, last.split()[0], ""
    return layers[:-1], layers[-1], last


def name_in(text: str) -> str:
    """The id, or else the class, of the environment whose `str` is `text`."""
    _, name, env_id = _parsed(text)
    return env_id or name


def worker_copy(batch: Batch, index: int, text: str) -> gym.Env:
    """For a copy in a worker of `AsyncVectorEnv`, whose `str` is `text`.

    Only names and plain values are asked for: an answer that cannot be pickled ends the worker.
    """
    workers: Any = batch.base
    layers, name, env_id = _parsed(text)

    def has(attribute: str) -> bool:
        return workers.call("has_wrapper_attr", attribute)[index]

    classes = [cls for cls in _subclasses(gym.Env) if cls.__name__ == name]
    base: Any = type(name, (gym.Env,), {})()
    if env_id in gym.registry:  # which tells a task's versions apart
        entry = gym.registry[env_id].entry_point
        classes = [c for c in classes if entry in (c, f"{c.__module__}:{name}")] or classes
    if classes and all(cls.__module__.startswith("gymnasium.envs.") for cls in classes):
        own = classes[-1]()
        for attribute in filter(has, own_parameters(own)):
            setattr(own, attribute, workers.get_attr(attribute)[index])
        if _rule_holds(own, layers):
            base = own
    base = _echoing(base, batch, index)
    if not getattr(base, "_terminate_when_unhealthy", True):
        base.failure_rule = lambda *_: not workers.get_attr("is_healthy")[index]
    if has("failure_rule"):
        rules = [getattr(cls, "failure_rule", None) for cls in classes]
        if rules and all(map(callable, rules)):
            base.failure_rule = lambda *step: workers.call("failure_rule", *step)[index]
        else:
            base.failure_rule = rules[0] if len(set(rules)) == 1 and rules[0] else UNREADABLE
    if has(MASKS[1]):
        base.action_masks = lambda: workers.call(MASKS[1])[index]
    for layer in reversed(layers):
        base = base if layer in TRANSPARENT else named(layer, base)
    limited = "TimeLimit" in layers
    return TimeLimit(base, workers.get_attr("_max_episode_steps")[index]) if limited else base


def _rule_holds(base: Any, layers: list[str]) -> bool:
    """A worker's steps are seen only through its wrappers, which may mislead a built-in rule."""
    opaque = set(layers) - TRANSPARENT
    rule = (known.look_up(base) or known.Known()).failure
    return not opaque or (rule == known.terminated and opaque <= set(gym.wrappers.__all__))


def _subclasses(cls: type) -> Iterator[type]:
    children: list[type] = cls.__subclasses__()
    for child in children:
        if child.__module__ != __name__:
            yield child
            yield from _subclasses(child)


class PoleBatch(Batch):
    """Gymnasium's `CartPoleVectorEnv`, which resets no single copy, but whose columns are open.

    Each has a `CartPoleEnv` that draws its starts and mirrors its state.
    """

    def __init__(self, env: gym.vector.VectorEnv) -> None:
        super().__init__(env)
        self.size, self.poles = env.num_envs, [CartPoleEnv() for _ in range(env.num_envs)]
        for index, pole in enumerate(self.poles):
            shared = own_parameters(pole).keys() & vars(self.base).keys()
            vars(pole).update({name: getattr(self.base, name) for name in shared})
            _echoing(pole, self, index)

    def step(self, actions: dict[int, Any], idly: bool = False) -> None:
        base: Any = self.base
        for index in actions:
            base.state[:, index] = self.poles[index].state  # which a push may have moved
        super().step(actions)
        for index in actions:
            self.poles[index].state = base.state[:, index].copy()

    def _reset(self, mask: Any, seed: int | None) -> tuple[Any, Any]:
        base: Any = self.base
        (index,) = np.flatnonzero(mask)

        def reset(**_: Any) -> tuple[Any, dict[str, Any]]:
            self.poles[index].reset(seed=seed)
            base.state[:, index] = self.poles[index].state
            base.steps[index], base.prev_done[index] = 0, False
            return base.state.T.astype(np.float32), {}

        with patched(base, "reset", reset):
            return self.env.reset(seed=seed, options={"reset_mask": mask})
