"""The rows of a training without `ChooseStarts`, overheard at the innermost vector environment.

Each copy's step is read before SB3 resets it, which may overwrite the observation, the `info` and
what a failure rule looks at. A callback comes later still: by then `VecNormalize` has clipped an
episode's last observation, and PPO has added a value to the reward of a truncated step.
"""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from surefoot.core.errors import BadNumber, SurefootError
from surefoot.core.records import Origin, Transitions, transitions
from surefoot.core.spaces import Spaces
from surefoot.envs import known
from surefoot.envs.flags import fails
from surefoot.envs.simulator import divergence_counters
from surefoot.envs.task import Task
from surefoot.sb3.recognising import recognise
from surefoot.sb3.rows import copied, select, stack

_OWN, _FOLLOWS = int(Origin.OWN), int(Origin.FOLLOWS)
Hear = Callable[[int, Any], None]  # a copy's index, and what its `step` returned


class VectorSource:
    """Logs a `DummyVecEnv` or a `SubprocVecEnv` until it is closed."""

    def __init__(self, vector: VecEnv, task: Task, obs: Any, fresh: bool) -> None:
        self._vector, self._copies = vector, _copies_of(vector, self._hear)
        self.task, self._rules = recognise(vector, task)
        self._listening = ExitStack()
        inner = [rule for rule in self._rules if isinstance(rule, known.InnerRule)]
        for rule in inner:
            self._listening.enter_context(rule.listening())
        self._reads_obs = not inner and self._rules[0] not in (None, known.terminated)
        self._divergence: list[Any] = [None] * vector.num_envs
        if isinstance(vector, DummyVecEnv):
            self._divergence = [divergence_counters(env.unwrapped) for env in vector.envs]
            latest: Any = vector.buf_obs  # the model's observation is stale after an evaluation
            obs = latest.get(None, latest)
        self._obs = copied(obs)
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
        self._heard: list[tuple[float, bool, bool, bool]] = []
        self._last: dict[int, Any] = {}  # of the episodes that end
        self._copies.step_async(actions)

    def _step(self) -> Any:
        """It keeps to lists: between PyTorch's calls, each of NumPy's costs some microseconds."""
        result = self._copies.step_wait()
        previous, last, copies = self._obs, self._last, range(len(self._origin))
        self._obs = next_obs = copied(result[0])
        if last:  # the vector's observation already belongs to the next episode
            next_obs = stack([last[i] if i in last else select(next_obs, i) for i in copies])
        rewards, *flags = zip(*self._heard, strict=True)
        self._steps.append((previous, self._actions, rewards, next_obs, *flags, self._origin))
        self._origin = [_OWN if i in last else _FOLLOWS for i in copies]
        return result

    def _hear(self, index: int, result: Any) -> None:
        obs, reward, terminated, truncated, info = result
        reward, terminated = float(np.asarray(reward).item()), bool(terminated)
        if terminated or truncated:
            self._last[index] = copy.deepcopy(_declared(obs, self._vector))
        previous = action = None
        if self._reads_obs:  # copies, so that the rule can change neither the log nor the training
            step = select(self._obs, index), self._actions[index], obs
            previous, action, obs = copy.deepcopy(step)
        rule, counters = self._rules[index], self._divergence[index]
        failed = fails(rule, previous, action, reward, obs, terminated, info) if rule else False
        if counters is not None and np.count_nonzero(counters):
            failed, counters[:] = True, 0
        self._heard.append((reward, terminated, bool(truncated), failed))


class _InProcess:
    """Steps a `DummyVecEnv`. Its copies are wrapped during a step alone, unseen by callbacks."""

    def __init__(self, vector: DummyVecEnv, hear: Hear) -> None:
        self._vector, self._hear = vector, hear

    def step_async(self, actions: Any) -> None:
        type(self._vector).step_async(self._vector, actions)

    def step_wait(self) -> Any:
        vector, envs = self._vector, self._vector.envs
        vars(vector)["envs"] = [_Heard(env, index, self._hear) for index, env in enumerate(envs)]
        try:
            return type(vector).step_wait(vector)
        finally:
            vector.envs = envs


class _Heard:
    def __init__(self, env: Any, index: int, hear: Hear) -> None:
        self._env, self._index, self._hear = env, index, hear

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def step(self, action: Any) -> Any:
        self._hear(self._index, result := self._env.step(action))
        return result


class _InWorkers:
    """Steps a `SubprocVecEnv`. Its own command to step also resets, so the two are sent apart."""

    def __init__(self, vector: SubprocVecEnv, hear: Hear) -> None:
        self._vector, self._hear = vector, hear

    def step_async(self, actions: Any) -> None:
        for remote, action in zip(self._vector.remotes, actions, strict=True):
            remote.send(("env_method", ("step", (action,), {})))
        self._vector.waiting = True

    def step_wait(self) -> Any:
        vector = self._vector
        results = [remote.recv() for remote in vector.remotes]
        vector.waiting = False
        for index, result in enumerate(results):
            self._hear(index, result)
            _, _, terminated, truncated, info = result
            info["TimeLimit.truncated"] = truncated and not terminated
        obs, rewards, terminations, truncations, infos = map(list, zip(*results, strict=True))
        dones = np.logical_or(terminations, truncations)
        ended, vector.reset_infos = np.flatnonzero(dones).tolist(), list(vector.reset_infos)
        for index, reset in zip(ended, vector.env_method("reset", indices=ended), strict=True):
            infos[index]["terminal_observation"] = obs[index]
            obs[index], vector.reset_infos[index] = reset
        return (
            stack([_declared(one, vector) for one in obs]),
            np.stack(rewards),
            dones,
            tuple(infos),
        )


def _copies_of(vector: VecEnv, hear: Hear) -> _InProcess | _InWorkers:
    kind, stock = type(vector), (SubprocVecEnv.step_async, SubprocVecEnv.step_wait)
    if isinstance(vector, DummyVecEnv):
        return _InProcess(vector, hear)
    if isinstance(vector, SubprocVecEnv) and (kind.step_async, kind.step_wait) == stock:
        return _InWorkers(vector, hear)
    raise SurefootError(
        f"{kind.__name__} resets its environments before the recorder can read their last step. "
        "Wrap each of them, as in ChooseStarts(env, starts='env')."
    )


def _declared(obs: Any, vector: VecEnv) -> Any:
    """An observation without the keys that its space lacks, which SB3 ignores too."""
    keys = getattr(vector.observation_space, "spaces", None)
    return obs if keys is None else {key: obs[key] for key in keys}
