"""The task of a vector environment, found without making another of the user's simulators."""

import re
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from surefoot.core.protocols import FailureRule
from surefoot.envs.checker import Checked, ignored_mask
from surefoot.envs.identity.parameters import alterations
from surefoot.envs.identity.reopening import UNSEEN
from surefoot.envs.inspection import declared
from surefoot.envs.known import InnerRule
from surefoot.envs.spaces import describe
from surefoot.envs.task import DEFAULT_CAP, Task, make_registered, open_simulator
from surefoot.sb3.tasks import Description, as_registered, is_stock, is_transparent, layers

_RULE = "failure_rule"
_FREE_TO_MAKE = ("gymnasium.envs.", "surefoot.envs.")  # any other may hold a port or a licence
_UNREAD_RULE = (
    "The environment's failure rule cannot be applied from outside its process, so no failures "
    "were recorded. Give the Recorder `failure`, or use ChooseStarts."
)


def recognise(vector: VecEnv, task: Task) -> tuple[Description, list[FailureRule | None]]:
    """The task and each copy's failure rule, from an environment like those in training."""
    found, cap = (vector.envs[0], None) if isinstance(vector, DummyVecEnv) else _in_worker(vector)
    env = found if task.env is None else task.env
    with closing(open_simulator(replace(task, env=env, episode_cap=cap), False)) as simulator:
        record, variant, rule = as_registered(simulator), simulator.variant, simulator.failure
        is_own = simulator.failure == declared(simulator.env)[0]
    unread = isinstance(rule, InnerRule) and not isinstance(vector, DummyVecEnv)
    if isinstance(env, _Elsewhere):
        record, variant = replace(record, name=env.name, registered=env.registered), (UNSEEN,)
        if env.registered and vector.has_attr("state_space"):
            record = replace(record, state_space="built-in")
        unread = not (rule or task.failure) and (
            vector.has_attr(_RULE) or _has_known_rule(env.name)
        )
    if unread:
        record, rule = replace(record, failure="none"), None
    checked = Checked(
        0, doubts=(*filter(None, [_UNREAD_RULE if unread else None, ignored_mask(simulator)]),)
    )
    spaces = describe(vector.observation_space, vector.action_space)
    rules = [rule and _rule_of(vector, index, rule, is_own) for index in range(vector.num_envs)]
    return Description(record, variant, spaces, {"starts": "env"}, checked), rules


def _rule_of(vector: VecEnv, index: int, rule: FailureRule, is_own: bool) -> FailureRule:
    """An environment's own rule may read its settings and its state, so each copy's is asked."""
    if not isinstance(vector, DummyVecEnv):
        return partial(_ask_rule, vector, index) if is_own and vector.has_attr(_RULE) else rule
    if isinstance(rule, InnerRule):
        return InnerRule(vector.envs[index])
    own = declared(vector.envs[index])[0]
    return own if is_own and callable(own) else rule


def _has_known_rule(name: str) -> bool:
    if not (name in gym.registry and str(gym.spec(name).entry_point).startswith(_FREE_TO_MAKE)):
        return False
    with closing(open_simulator(Task(name), False)) as stock:
        return stock.failure is not None


class _Elsewhere(gym.Env):
    """An environment that exists only in another process. `maker` is known if it is registered."""

    def __init__(self, vector: VecEnv, name: str, maker: Any = None) -> None:
        self.observation_space, self.action_space = vector.observation_space, vector.action_space
        self.name, self.registered = name, maker is not None
        rule = getattr(maker, _RULE, None)
        if callable(rule):
            self.failure_rule: Any = partial(_ask_rule, vector, 0)
        elif isinstance(rule, str):
            self.failure_rule = rule


def _ask_rule(vector: VecEnv, index: int, *step: Any) -> bool:
    return vector.env_method(_RULE, *step, indices=index)[0]


def _in_worker(vector: VecEnv) -> tuple[Any, int]:
    """A worker's environment, by its id if that is free to make again, and its cap."""
    (printed,) = vector.env_method("__str__", indices=0)
    name = re.findall(r"<([^<> ]+)", printed)[-1]
    limited = "TimeLimit" in layers(printed)
    cap = vector.get_attr("_max_episode_steps", 0)[0] if limited else DEFAULT_CAP
    # A worker dies if it is asked for what it cannot pickle, as other specs may be.
    entry = gym.registry[name].entry_point if name in gym.registry else None
    listed = isinstance(entry, str | type) and is_transparent(printed)
    if not (listed and is_stock(vector.get_attr("spec", 0)[0])):
        return _Elsewhere(vector, name), cap
    maker = load_env_creator(entry) if isinstance(entry, str) else entry
    if not maker.__module__.startswith(_FREE_TO_MAKE):
        return _Elsewhere(vector, name, maker), cap
    with closing(make_registered(name)) as stock:
        altered = alterations(stock.unwrapped, lambda name: vector.get_attr(name, 0)[0])
    return _Elsewhere(vector, name) if altered else name, cap
