"""Whatever a user calls a controller, as something that `rollout` can run."""

import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surefoot.core.arrays import Array, Obs, PerMember, PerRow, stream
from surefoot.core.errors import SurefootError
from surefoot.core.imports import imported
from surefoot.core.records import Choice, Starts
from surefoot.core.spaces import Spaces
from surefoot.ensemble.delivery import stored_policy
from surefoot.ensemble.voting import Ensemble, VoteFunction
from surefoot.envs.vector import VectorEnv, Wrapper
from surefoot.policies.policy import Policy
from surefoot.runs.manifest import NAME
from surefoot.runs.run import Run
from surefoot.safety.guardrails import checked_action, reset_controller

ControllerLike = Any
"""A run, a `Policy`, an object with SB3's `predict`, a function, `module:name` or `"random"`."""

_DRAWN_AHEAD = 32


class Driver(Wrapper):
    """An environment and its policy in one, so that the policy knows whose rows it is given.

    Its choices name members by their checkpoints.
    """

    risk = np.nan  # of the latest decision, where the controller states one

    def observe(self, envs: PerRow) -> Obs:
        self.envs = envs
        return self.env.observe(envs)

    def __call__(self, obs: Obs, allowed: PerMember = None) -> Choice:
        raise NotImplementedError


@dataclass(frozen=True)
class Controller:
    """A named way to act. A `foreign` one is the user's code, which may have a memory."""

    name: str
    drive: Callable[[VectorEnv], Driver]
    run: Run | None = None
    policy: int | str | None = None  # by which `controller_of` can make it again, with the run
    foreign: bool = False


def controller_of(
    given: ControllerLike, policy: int | str = "delivered", vote: VoteFunction | str | None = None
) -> Controller:
    """`policy` and `vote` are for a run."""
    if isinstance(given, Controller):
        return given
    if not (isinstance(given, str) and Path(given, NAME).is_file()):
        given = imported(given)
        if isinstance(given, str) and given == "random":
            return RANDOM
    owner = getattr(given, "__self__", None)
    if (isinstance(owner, Policy) or _is_sb3(owner)) and given.__name__ == "predict":
        given = owner
    if isinstance(given, str | os.PathLike):
        return stored_controller(Run(given), policy, vote)
    if policy != "delivered" or vote is not None:
        raise SurefootError("`policy` and `vote` choose within a run. Leave them out here.")
    if isinstance(given, Policy):
        name = given.run.path.resolve().name if given.run else "policy"
        if given.intervenes:
            return Controller(f"{name}, guarded", partial(_Guarded, given), given.run, None, True)
        drive = partial(_Networks, given.ensemble, given.spaces)
        return Controller(name, drive, given.run, "delivered" if given.guard else None)
    if isinstance(given, type) or not (callable(given) or hasattr(given, "predict")):
        raise SurefootError(
            f"{reprlib.repr(given)} is no controller. Pass a run, a loaded policy, an object with "
            "SB3's `predict`, a function from one observation to one action, or 'random'."
        )
    name = getattr(given, "__name__", type(given).__name__).strip("<>")
    act = _Predictor(given) if hasattr(given, "predict") else given
    return Controller(name, partial(_OneAtATime, act), foreign=True)


def stored_controller(
    run: Run, policy: int | str, vote: VoteFunction | str | None = None
) -> Controller:
    """One of a run's policies."""
    drive = partial(_Networks, stored_policy(run, policy, vote), run.manifest.spaces)
    return Controller(run.path.resolve().name, drive, run, policy)


def rivals_of(against: ControllerLike, taken: Iterable[str] = ()) -> list[Controller]:
    """One controller, a list or a dictionary of them, each with a name of its own."""
    if isinstance(against, Mapping):
        found = [replace(controller_of(one), name=str(name)) for name, one in against.items()]
    else:
        several = isinstance(against, list | tuple)
        found = [*map(controller_of, against if several else [against] * (against is not None))]
    names = set(taken)
    for index, controller in enumerate(found):
        options = (controller.name, *(f"{controller.name} {n + 2}" for n in range(len(names))))
        found[index] = replace(controller, name=next(n for n in options if n not in names))
        names.add(found[index].name)
    return found


class _Networks(Driver):
    """A stored policy, which may have another centre, order of keys or memory than the task."""

    def __init__(self, ensemble: Ensemble, spaces: Spaces, env: VectorEnv) -> None:
        super().__init__(env)
        self._own = _fitted(spaces, env.spaces)
        # In float32 a product rounds by the size of its batch, and no episode would repeat.
        self._ensemble = jax.tree.map(_in_double, ensemble)
        self._checkpoints = np.array([*ensemble.checkpoints, -1])
        self._recent = np.zeros((env.size, spaces.recent_size), np.float32)
        self._same = self._own == env.spaces

    def reset(self, envs: PerRow, starts: Starts) -> None:
        self._recent[envs] = 0
        self.env.reset(envs, starts)

    def __call__(self, obs: Obs, allowed: PerMember = None) -> Choice:
        own, task = self._own, self.spaces
        if not self._same:
            obs, masks = own.flatten(task.unflatten(obs))[0], task.masks_in(obs)
            if own.masked:
                obs[:, -own.mask_size :] = own.read_mask(masks, len(obs))
            obs = own.with_recent(obs, self._recent[self.envs]) if own.recent_actions else obs
        action, member = self._ensemble(obs.astype(np.float64))
        action = action.astype(np.float32)
        if own.recent_actions and not self._same:
            self._recent[self.envs] = own.recent_after(self._recent[self.envs], action)
        if not self._same and own.action != task.action:
            action = task.from_env(own.to_env(action))
        return Choice(action, self._checkpoints[member])


def _in_double(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype == np.float32 else array


def _fitted(own: Spaces, task: Spaces) -> Spaces:
    """The task's spaces, as a policy with its `own` reads them."""

    def layout(spaces: Spaces) -> object:
        parts = {(part.path, part.shape, part.categories) for part in spaces.observation}
        action = spaces.action
        return parts, action.shape, action.categories, action.low, action.high

    if layout(own) != layout(task) or own.masked > task.masked:
        raise SurefootError(
            "A policy's spaces differ from the environment's. Compare policies of one task, and "
            "pass the environment with the wrappers that they trained with."
        )
    return task.read_like(own)


class _Random(Driver):
    """Uniformly random actions, which follow from each episode's seed."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._rngs: dict[int, np.random.Generator] = {}
        self._ahead = np.zeros((env.size, _DRAWN_AHEAD, env.spaces.action_width), np.float32)
        self._used = np.zeros(env.size, int)

    def reset(self, envs: PerRow, starts: Starts) -> None:
        for index, seed in zip(envs.tolist(), starts.seed.tolist(), strict=True):
            self._rngs[index], self._used[index] = stream(seed, "random actions"), 0
        self.env.reset(envs, starts)

    def __call__(self, obs: Obs, allowed: PerMember = None) -> Choice:
        envs, used = self.envs, self._used[self.envs]
        for index in envs[used == 0].tolist():
            self._ahead[index] = self.spaces.random_actions(_DRAWN_AHEAD, self._rngs[index])
        self._used[envs], actions = (used + 1) % _DRAWN_AHEAD, self._ahead[envs, used]
        for row, index in enumerate(envs.tolist() if self.spaces.masked else ()):
            actions[[row]] = self.spaces.permitted(actions[[row]], obs[[row]], self._rngs[index])
        return Choice(actions, np.full(len(envs), -1))


RANDOM = Controller("random", _Random, policy="random")


class _OneAtATime(Driver):
    """A user's function. It may remember, so it sees one whole episode after another."""

    member = -1

    def __init__(self, act: Any, env: VectorEnv) -> None:
        super().__init__(env)
        self.act, self.size = act, 1
        self._takes_masks = env.spaces.masked and _takes_masks(getattr(act, "_model", act))

    def reset(self, envs: PerRow, starts: Starts) -> None:
        self.env.reset(envs, starts)
        reset_controller(self.act)

    def __call__(self, obs: Obs, allowed: PerMember = None) -> Choice:
        masks = self.spaces.masks_in(obs) if self._takes_masks else None
        more = {} if masks is None else {"action_masks": masks[0]}
        answer = self.answer(self.spaces.unflatten(obs)[0], **more)
        action = checked_action(answer, self.spaces, saturates=True)
        return Choice(self.spaces.from_env(action), np.array([self.member]))

    def answer(self, observation: Any, **more: Any) -> Any:
        return self.act(observation, **more)


class _Guarded(_OneAtATime):
    def __init__(self, policy: Policy, env: VectorEnv) -> None:
        super().__init__(policy, env)
        self._takes_masks = _fitted(policy.spaces, env.spaces).masked

    def answer(self, observation: Any, **more: Any) -> Any:
        action, self.member, risk, _ = self.act.decide(observation, **more)
        self.risk = np.nan if risk is None else risk
        return action


class _Predictor:
    """An object with SB3's `predict`, as a function with a memory."""

    def __init__(self, model: Any) -> None:
        self._model, self._state, self._first = model, None, True
        try:
            inspect.signature(model.predict).bind(0, state=0, episode_start=0, deterministic=0)
        except TypeError as error:
            raise SurefootError(
                f"This `predict` does not have SB3's signature: {error}. Pass a function from one "
                "observation to one action instead, such as the method itself."
            ) from None
        self._scaling = model.get_vec_normalize_env() if _is_sb3(model) else None
        on_policy = _is_sb3(model) and hasattr(model, "rollout_buffer")
        if on_policy and model._last_original_obs is not None and self._scaling is None:
            raise SurefootError(
                "This model trained under VecNormalize, and would act wrongly without it. Load it "
                "with its statistics: PPO.load(path, env=VecNormalize.load(file, vec_env))."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Another process needs neither an SB3 model's environments nor its buffer."""
        return vars(self) | ({"_model": self._model.policy} if _is_sb3(self._model) else {})

    def reset(self) -> None:
        self._state, self._first = None, True
        reset_controller(self._model)

    def __call__(self, observation: Any, **more: Any) -> Any:
        if self._scaling is not None:
            observation = self._scaling.normalize_obs(observation)
        start, self._first = np.array([self._first]), False
        answer = self._model.predict(
            observation, state=self._state, episode_start=start, deterministic=True, **more
        )
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise SurefootError(
                f"`predict` returned {reprlib.repr(answer)}. It must return (action, state)."
            )
        action, self._state = answer
        return action


def _takes_masks(given: Any) -> bool:
    return "action_masks" in inspect.signature(getattr(given, "predict", given)).parameters


def _is_sb3(model: Any) -> bool:
    return hasattr(model, "get_vec_normalize_env")
