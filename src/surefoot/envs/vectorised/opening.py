"""From a vector environment to the simulators of its copies."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from surefoot.core.errors import SurefootError
from surefoot.envs.inspection import TRANSPARENT, declared, refuse_running_statistics
from surefoot.envs.simulator import Simulator
from surefoot.envs.vectorised import remote
from surefoot.envs.vectorised.stepping import Batch, VectorCopy, VectorSimulator

if TYPE_CHECKING:
    from surefoot.envs.task import Task

_WATCHING = TRANSPARENT | {"DictInfoToList", "RecordVideo", "HumanRendering"}


def open_vector(
    task: "Task", name: str, made_here: bool, open_one: Callable[..., Simulator]
) -> Simulator:
    """The simulator of the first copy, which holds those of the others."""
    vector: Any = task.env
    copies = _copies(vector)
    if stands_in := remote.is_stand_in(copies[0].unwrapped):
        task = _within_reach(task, copies[0], type(vector.unwrapped) is CartPoleVectorEnv)
    opened = [open_one(replace(task, env=copy), False) for copy in copies]
    for simulator in opened:
        simulator.record = replace(simulator.record, name=name)
        simulator.parameters = None if stands_in else simulator.parameters
    first = opened[0]
    first.owns_env = made_here
    if len(opened) == 1:
        return first
    own = {field.name: getattr(first, field.name) for field in fields(first) if field.init}
    own["reopen"] = None  # no further copies are made
    return VectorSimulator(**own, vector=vector, others=opened[1:])


def label(vector: Any) -> str:
    """What the copies' task is called."""
    base = vector.unwrapped
    if base.closed:
        raise SurefootError("The vector environment has been closed. Make it again.")
    if isinstance(base, SyncVectorEnv):
        base = base.envs[0].unwrapped
    elif isinstance(base, AsyncVectorEnv):
        return remote.name_in(base.call("__str__")[0])
    return base.spec.id if base.spec else type(base).__name__


def _copies(vector: Any) -> list[gym.Env]:
    base, layers, layer = vector.unwrapped, [], vector
    if type(vector) is SyncVectorEnv:  # nothing lies between us and its copies
        return list(vector.envs)
    while isinstance(layer, VectorWrapper):
        refuse_running_statistics(layer)
        layers.append(type(layer).__name__)
        layer = layer.env
    batch = (remote.PoleBatch if type(base) is CartPoleVectorEnv else Batch)(vector)
    inner: list[gym.Env]
    if isinstance(base, SyncVectorEnv):
        inner = list(base.envs)
    elif isinstance(base, AsyncVectorEnv):
        texts = base.call("__str__")[: batch.size]
        inner = [remote.worker_copy(batch, index, text) for index, text in enumerate(texts)]
    elif isinstance(batch, remote.PoleBatch):
        inner = [gym.wrappers.TimeLimit(pole, base.max_episode_steps) for pole in batch.poles]
    else:
        inner = [remote.opaque_copy(batch, index) for index in range(batch.size)]
    for name in reversed(layers):
        inner = inner if name in _WATCHING else [remote.named(name, copy) for copy in inner]
    return [VectorCopy(copy, batch, index) for index, copy in enumerate(inner)]


def _within_reach(task: "Task", copy: gym.Env, has_state: bool) -> "Task":
    """Refuse the declarations that need the copies themselves."""
    fix = "Use a SyncVectorEnv, or pass a function that makes one copy, with `n_envs`."
    if task.parameters or not (has_state or task.state_space in (None, "none", "built-in")):
        raise SurefootError(
            "The copies of this vector environment cannot be reached, which a `state_space` and "
            f"`parameters` need. {fix}"
        )
    if task.failure is None and declared(copy)[0] == remote.UNREADABLE:
        raise SurefootError(
            "The copies declare a `failure_rule` that cannot be read from their processes. "
            "Pass it as `failure`."
        )
    return task if has_state else replace(task, state_space="none")
