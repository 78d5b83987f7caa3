"""Reaching an environment's `reset` and `step` beneath its wrappers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.errors import SurefootError


@contextmanager
def patched(base: Any, name: str, method: Any) -> Iterator[None]:
    """Give one instance another method or attribute, for a while."""
    earlier = vars(base).get(name)
    setattr(base, name, method)
    try:
        yield
    finally:
        delattr(base, name)
        if earlier is not None:
            setattr(base, name, earlier)


def overhearing(base: Any, listener: Callable[..., None]) -> AbstractContextManager[None]:
    """Call `listener(action, obs, reward, terminated, truncated, info)` after each step."""
    own_step = base.step

    def step(action: Any) -> Any:
        result = own_step(action)
        listener(action, *result)
        return result

    return patched(base, "step", step)


class OnlyWatched(gym.Wrapper):
    """Refuses a step that the wrappers between `env` and its layer `inner` have changed."""

    def __init__(self, env: gym.Env, inner: gym.Env) -> None:
        super().__init__(env)
        self._inner = inner

    def step(self, action: Any) -> Any:
        heard: list[bytes] = []
        with overhearing(self._inner, lambda *step: heard.append(self._record(*step))):
            result = self.env.step(action)
        if heard != [self._record(action, *result)]:
            raise SurefootError(
                "This environment has a wrapper that changes the task, and that the run did not "
                "have. Pass the environment as it was made for training."
            )
        return result

    def _record(self, action: Any, obs: Any, reward: Any, terminated: bool, *_: Any) -> bytes:
        seen: Any = gym.spaces.flatten(self.observation_space, obs)
        return np.hstack([np.ravel(action), seen, reward, terminated]).astype(np.float32).tobytes()
