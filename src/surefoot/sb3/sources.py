"""Where the recorder's rows come from: `ChooseStarts` in each environment, or the vector itself.

Without `ChooseStarts`, the task is recognised without making another of the user's simulators.
"""

import re
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

from surefoot.core.errors import BadNumber, SurefootError
from surefoot.core.protocols import FailureRule
from surefoot.core.records import Origin, Transitions, transitions
from surefoot.core.spaces import Spaces
from surefoot.envs.checker import Checked, ignored_mask
from surefoot.envs.identity.parameters import alterations
from surefoot.envs.identity.reopening import UNSEEN
from surefoot.envs.known import InnerRule
from surefoot.envs.spaces import describe
from surefoot.envs.task import DEFAULT_CAP, Task, make_registered, open_simulator
from surefoot.sb3.rows import copied, select, stack, unpack
from surefoot.sb3.tasks import (
    MONITORS,
    Description,
    as_registered,
    is_stock,
    is_transparent,
    layers,
)
from surefoot.sb3.wrapper import ROW, Briefing

_OWN, _FOLLOWS = int(Origin.OWN), int(Origin.FOLLOWS)
_VEC_WRAPPERS = ("VecNormalize", "VecMonitor", "VecCheckNan", "VecVideoRecorder")
_FREE_TO_MAKE = ("gymnasium.envs.", "surefoot.envs.")  # any other may hold a port or a licence
_UNREAD_RULE = (
    "The environment's failure rule cannot be applied from outside its process, so no failures "
    "were recorded. Give the Recorder `failure`, or use ChooseStarts."
)


class WrapperSource:
    """Rows that `ChooseStarts` logged, with the simulator's states and the starts' scores."""

    def __init__(self, vector: VecEnv) -> None:
        self._vector = vector
        each: list[Description] = vector.env_method("surefoot_attach")
        steps, resets = np.sum([(d.checked.steps, d.checked.resets) for d in each], axis=0)
        self.task = each[0]._replace(checked=each[0].checked._replace(steps=steps, resets=resets))
        self._steps: list[list[bytes]] = []
        vars(vector)["step_wait"] = self._step

    def read_like(self, run: Spaces, settled: bool) -> None:
        """Give rows in the run's spaces. The wrappers have already found a centre."""
        self.spaces = run
        self._vector.env_method("surefoot_read_like", run)

    def brief(self, briefing: Briefing) -> None:
        """Hand the model to every environment."""
        self._vector.env_method("surefoot_brief", briefing)

    def drain(self) -> list[Transitions]:
        """Each environment's rows since the last call."""
        steps, self._steps = self._steps, []
        return [unpack(packed, self.spaces) for packed in zip(*steps, strict=True)]

    def close(self) -> None:
        """Stop logging."""
        vars(self._vector).pop("step_wait", None)
        with suppress(EOFError, OSError):  # Ctrl-C has ended the workers too
            self._vector.env_method("surefoot_detach")

    def _step(self) -> Any:
        result = type(self._vector).step_wait(self._vector)
        self._steps.append([info.pop(ROW) for info in result[3]])
        return result


class VectorSource:
    """Rows overheard at the innermost vector environment.

    A callback comes too late: by then `VecNormalize` has clipped an episode's last observation,
    and PPO has added a value to the reward of a truncated step.
    """

    def __init__(self, vector: VecEnv, task: Task, obs: Any, fresh: bool) -> None:
        self._vector, self._obs = vector, copied(obs)
        self.task, self._rule = recognise(vector, task)
        self._inner: list[InnerRule] = []
        self._listening = ExitStack()
        if isinstance(self._rule, InnerRule):
            inner = (InnerRule(env).listening() for env in vector.envs)  # type: ignore[attr-defined]
            self._inner = [*map(self._listening.enter_context, inner)]
        self._origin = [_OWN if fresh else int(Origin.RESUMES)] * vector.num_envs
        self._steps: list[tuple[Any, ...]] = []
        self._overheard = {"reset": self._reset, "step_async": self._act, "step_wait": self._step}
        vars(vector).update(self._overheard)

    def read_like(self, run: Spaces, settled: bool) -> None:
        """Give rows in the run's spaces. Unless `settled`, the first rows decide their centre."""
        self.spaces, self._settled = run, settled

    def drain(self) -> list[Transitions]:
        """Each environment's rows since the last call."""
        steps, self._steps = self._steps, []
        if not steps:
            return []
        columns = [stack(column) for column in zip(*steps, strict=True)]
        if not self._settled and self.spaces.precise.any():
            seen = [self.spaces.flatten(obs, float)[0] for s in steps for obs in (s[0], s[3])]
            self.read_like(self.spaces.centred_on(np.concatenate(seen)), settled=True)
        each, spaces = [], self.spaces
        for index in range(self._vector.num_envs):
            obs, action, reward, next_obs, *flags = (select(c, np.s_[:, index]) for c in columns)
            obs, next_obs = spaces.flatten(obs)[0], spaces.flatten(next_obs)[0]
            rows = transitions(obs, spaces.from_env(action), reward, next_obs, *flags)
            for name in ("reward", "next_obs", "obs", "action"):
                if not np.isfinite(getattr(rows, name)).all():
                    raise BadNumber(
                        f"Environment {index} has NaN or infinity in its {name}, within the last "
                        f"{len(steps):,} steps. Fix the simulator, or lower `learning_rate`."
                    )
            each.append(rows)
        return each

    def close(self) -> None:
        """Stop logging."""
        self._listening.close()
        for name in self._overheard:
            vars(self._vector).pop(name, None)

    def _reset(self) -> Any:
        obs = type(self._vector).reset(self._vector)
        self._obs, self._origin = copied(obs), [_OWN] * len(self._origin)
        return obs

    def _act(self, actions: Any) -> None:
        self._actions = np.array(actions)
        type(self._vector).step_async(self._vector, actions)

    def _step(self) -> Any:
        """It keeps to lists: between PyTorch's calls, each of NumPy's costs some microseconds."""
        result = obs, rewards, dones, infos = type(self._vector).step_wait(self._vector)
        previous, actions = self._obs, self._actions
        rewards, dones = rewards.tolist(), dones.tolist()
        self._obs = next_obs = copied(obs)
        terminated = truncated = dones
        if any(dones):  # `obs` already belongs to the next episode
            truncated = [bool(info.get("TimeLimit.truncated")) for info in infos]
            terminated = [done and not cut for done, cut in zip(dones, truncated, strict=True)]
            ends = enumerate(zip(dones, infos, strict=True))
            next_obs = stack(
                [info["terminal_observation"] if end else select(obs, i) for i, (end, info) in ends]
            )
        if self._inner:
            failed = [rule() for rule in self._inner]
        elif rule := self._rule:
            steps = enumerate(zip(actions, rewards, terminated, infos, strict=True))
            failed = [
                bool(rule(select(previous, i), action, reward, select(next_obs, i), end, info))
                for i, (action, reward, end, info) in steps
            ]
        else:
            failed = [False] * len(dones)
        row = previous, actions, rewards, next_obs, terminated, truncated, failed
        self._steps.append((*row, self._origin))
        self._origin = [_OWN if done else _FOLLOWS for done in dones]
        return result


def open_source(env: VecEnv, task: Task, obs: Any, fresh: bool) -> WrapperSource | VectorSource:
    """The source for a model's environment. `obs` is its raw observation now."""
    seen = []
    while isinstance(env, VecEnvWrapper):
        seen.append(name := type(env).__name__)
        if name not in _VEC_WRAPPERS or seen.count("VecNormalize") > 1:
            raise SurefootError(
                f"{name} may change what the policy sees, in a way that a run cannot repeat. Use "
                "a Gymnasium wrapper on each environment instead, such as FrameStackObservation."
            )
        env = env.venv
    stacks = [layers(printed) for printed in env.env_method("__str__")]
    if not any("ChooseStarts" in names for names in stacks):
        return VectorSource(env, task, obs, fresh)
    for names in stacks:
        outermost = next((name for name in names if name not in MONITORS), "another environment")
        if outermost != "ChooseStarts":
            raise SurefootError(
                f"ChooseStarts must see what the policy sees, but {outermost} lies outside it. "
                "Apply it last, to every environment: it sets the state beneath inner wrappers."
            )
    if task.env is not None or task.failure is not None:
        raise SurefootError(
            "With ChooseStarts, declare the task there: ChooseStarts(env, failure=...). "
            "The recorder takes it over."
        )
    return WrapperSource(env)


def recognise(vector: VecEnv, task: Task) -> tuple[Description, FailureRule | None]:
    """The task and its failure rule, from an environment like those in training."""
    found, cap = (vector.envs[0], None) if isinstance(vector, DummyVecEnv) else _in_worker(vector)
    env = found if task.env is None else task.env
    with closing(open_simulator(replace(task, env=env, episode_cap=cap), False)) as simulator:
        record, variant, rule = as_registered(simulator), simulator.variant, simulator.failure
    unread = isinstance(rule, InnerRule) and not isinstance(vector, DummyVecEnv)
    if isinstance(env, _Elsewhere):
        record, variant = replace(record, name=env.name, registered=env.registered), (UNSEEN,)
        if env.registered and vector.has_attr("state_space"):
            record = replace(record, state_space="built-in")
        unread = not (rule or task.failure) and vector.has_attr("failure_rule")
    if unread:
        record, rule = replace(record, failure="none"), None
    checked = Checked(
        0, doubts=(*filter(None, [_UNREAD_RULE if unread else None, ignored_mask(simulator)]),)
    )
    spaces = describe(vector.observation_space, vector.action_space)
    return Description(record, variant, spaces, {"starts": "env"}, checked), rule


class _Elsewhere(gym.Env):
    """An environment that exists only in another process. `maker` is known if it is registered."""

    def __init__(self, vector: VecEnv, name: str, maker: Any = None) -> None:
        self.observation_space, self.action_space = vector.observation_space, vector.action_space
        self.name, self.registered = name, maker is not None
        rule = getattr(maker, "failure_rule", None)
        if callable(rule):
            self.failure_rule: Any = partial(_ask_rule, vector)
        elif isinstance(rule, str):
            self.failure_rule = rule


def _ask_rule(vector: VecEnv, *step: Any) -> bool:
    return vector.env_method("failure_rule", *step, indices=0)[0]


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
