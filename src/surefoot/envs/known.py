"""The known tasks: what counts as failure in each, and how its state is set.

`terminated` means failure in some, success in others, and either in a few.
"""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.protocols import FailureRule
from surefoot.core.state_space import StateSpace
from surefoot.envs import jax_envs
from surefoot.envs.jax_envs import JaxEnv
from surefoot.envs.patching import overhearing


def terminated(obs: Any, action: Any, reward: float, next_obs: Any, ended: bool, info: Any) -> bool:
    """The failure rule of tasks that end only by failing."""
    return ended


def _penalised(obs: Any, action: Any, reward: float, next_obs: Any, ended: bool, info: Any) -> bool:
    return reward == -100


def _crashed(obs: Any, action: Any, reward: float, next_obs: Any, ended: bool, info: Any) -> bool:
    return ended and reward == -100


@dataclass(frozen=True)
class Known:
    """What Surefoot knows about one environment class."""

    failure: FailureRule | None = None
    state_space: StateSpace | None = None
    jax_env: JaxEnv | None = None
    reads_env: bool = False  # the rule holds for this one instance alone


def _classic(
    jax_env: JaxEnv,
    velocities: tuple[int, ...],
    high: tuple[float, ...],
    low: tuple[float, ...] | None = None,
    ended: Callable[[Array], Array] | None = None,
    failure: FailureRule | None = None,
) -> Known:
    def write(env: Any, state: Array) -> Array:
        env.state = np.array(state)
        return jax_env.observe(env.state[None])[0].astype(np.float32)

    space = StateSpace(
        get=lambda env: env.state,
        set=write,
        low=np.negative(high) if low is None else low,
        high=high,
        observe=jax_env.observe,
        valid=ended and (lambda states: ~ended(states)),
        velocities=velocities,
    )
    return Known(failure, space, jax_env)


def _write_physics(env: Any, state: Array) -> Array:
    import mujoco

    env.set_state(state[: env.model.nq], state[env.model.nq :])
    mujoco.mj_rnePostConstraint(env.model, env.data)  # contact forces, which some tasks observe
    return env._get_obs()


def _physics(
    failure: FailureRule | None = None,
    high: tuple[float, ...] | None = None,
    observe: Callable[[Array], Array] | None = None,
) -> Callable[[Any], Known]:
    def know(env: Any) -> Known:
        space = StateSpace(
            get=lambda env: env.state_vector(),
            set=_write_physics,
            low=high and np.negative(high),
            high=high,
            observe=observe,
            velocities=range(env.model.nq, env.model.nq + env.model.nv),
        )
        if getattr(env, "_terminate_when_unhealthy", True):
            return Known(failure, space)
        return Known(lambda *_: not env.is_healthy, space, reads_env=True)

    return know


def _table(env: Any, playable: Array) -> StateSpace:
    """The state space of a toy-text task, whose state and observation are one integer."""

    def write(env: Any, state: Array) -> int:
        env.s = int(state[0])
        return env.s

    return StateSpace(
        get=lambda env: [env.s],
        set=write,
        low=[0],
        high=[env.observation_space.n - 1],
        observe=lambda states: states[:, 0],
        valid=lambda states: playable[states[:, 0].astype(int)],
        integer=True,
    )


def _frozen_lake(env: Any) -> Known:
    cells = env.desc.ravel()

    def in_hole(obs: Any, action: Any, reward: float, next_obs: Any, ended: bool, _: Any) -> bool:
        return ended and cells[next_obs] == b"H"

    return Known(in_hole, _table(env, (cells != b"H") & (cells != b"G")))


def _cliff_walking(env: Any) -> Known:
    playable = ~env._cliff.ravel()
    playable[-1] = False  # the goal
    return Known(_penalised, _table(env, playable))


def _taxi(env: Any) -> Known:
    *_, passenger, destination = np.array([list(env.decode(s)) for s in range(500)]).T
    return Known(None, _table(env, passenger != destination))


_KNOWN: dict[str, Known | Callable[[Any], Known]] = {
    "classic_control.cartpole": _classic(
        jax_envs.CARTPOLE,
        (1, 3),
        (2.38, 1.5, 0.15, 1.0),
        ended=jax_envs.cartpole_fallen,
        failure=terminated,
    ),
    "classic_control.pendulum": _classic(jax_envs.PENDULUM, (1,), (math.pi, 8.0)),
    "classic_control.mountain_car": _classic(
        jax_envs.MOUNTAIN_CAR, (1,), (0.49, 0.07), (-1.2, -0.07)
    ),
    "classic_control.continuous_mountain_car": _classic(
        jax_envs.CONTINUOUS_CAR, (1,), (0.44, 0.07), (-1.2, -0.07)
    ),
    "classic_control.acrobot": _classic(
        jax_envs.ACROBOT, (2, 3), (math.pi, math.pi, 4.0, 8.0), ended=jax_envs.acrobot_raised
    ),
    "mujoco.inverted_pendulum": _physics(terminated, (0.9, 0.15, 1.0, 1.0), lambda states: states),
    "mujoco.swimmer": _physics(
        None, (0, 0, 1.0, 1.2, 1.2, 0.5, 0.5, 1.0, 1.0, 1.0), lambda states: states[:, 2:]
    ),
    "mujoco.half_cheetah": _physics(),
    "mujoco.reacher": _physics(),  # the targets of these two are joints, and so part of the state
    "mujoco.pusher": _physics(),
    "mujoco.humanoidstandup": _physics(),
    "mujoco.inverted_double_pendulum": _physics(terminated),
    "mujoco.hopper": _physics(terminated),
    "mujoco.walker2d": _physics(terminated),
    "mujoco.ant": _physics(terminated),
    "mujoco.humanoid": _physics(terminated),
    "toy_text.frozen_lake": _frozen_lake,
    "toy_text.cliffwalking": _cliff_walking,
    "toy_text.taxi": _taxi,
    # Box2D keeps contacts and terrain that no vector restores, so these have no state space.
    "box2d.lunar_lander": Known(_crashed),
    "box2d.bipedal_walker": Known(_crashed),
}


def look_up(base: Any) -> Known | None:
    """What is known about an unwrapped environment. A subclass may differ, so it is unknown."""
    package, _, module = type(base).__module__.partition("gymnasium.envs.")
    entry = None if package else _KNOWN.get(re.sub(r"_v[45]$", "", module))
    return entry(base) if callable(entry) else entry


class InnerRule:
    """A known task's failure rule, applied to the simulator's own steps beneath all wrappers.

    Wrappers may change observations and rewards, and end episodes for reasons of their own.
    """

    def __init__(self, env: Any) -> None:
        self._base, self._failed = env.unwrapped, False
        self.rule: Any = (look_up(self._base) or Known()).failure

    @contextmanager
    def listening(self) -> Iterator[Self]:
        """Judge each step that the simulator takes meanwhile."""
        with overhearing(self._base, self._judge):
            yield self

    def __call__(self, *_: Any) -> bool:
        """Whether a step has failed since the last call."""
        failed, self._failed = self._failed, False
        return failed

    def _judge(self, action: Any, obs: Any, reward: float, ended: bool, _: bool, info: Any) -> None:
        self._failed |= bool(self.rule(None, action, reward, obs, ended, info))
