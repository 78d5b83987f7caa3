"""Turning Gymnasium's spaces into Surefoot's: refusing some, and centring fine sensors."""

import math
from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np
from gymnasium import spaces as gym_spaces

from surefoot.core.arrays import stream
from surefoot.core.errors import SurefootError
from surefoot.core.parts import MAX_ACTIONS, MAX_SIZE, Part
from surefoot.core.spaces import Spaces
from surefoot.envs.rollouts import play
from surefoot.envs.simulator import Simulator
from surefoot.envs.vector import GymVectorEnv

_NO_LIMIT = 1e9  # a bound from here on, or the largest of its type, stands for none
_MOST_UNFACTORED = 32  # so few combinations each get an output, which fits any interaction
_RESETS = 3
_STEPS = 8


def describe(observation: gym_spaces.Space, action: gym_spaces.Space) -> Spaces:
    """Plain data for a pair of Gymnasium spaces."""
    spaces = Spaces(tuple(_observation_parts(observation, ())), _action_part(action))
    _check_size(spaces.obs_size, "observation")
    if not spaces.obs_size:
        raise SurefootError("The observation space is empty. A policy needs something to see.")
    return spaces


def check_action_limits(spaces: Spaces) -> None:
    """Refuse to learn in a box whose bounds stand for "no limit"."""
    box = spaces.action
    widest = max(map(abs, np.array(box.low + box.high).tolist()), default=0)
    if not spaces.discrete and widest >= min(_NO_LIMIT, float(np.finfo(box.dtype).max)):
        raise SurefootError(
            f'The action space has a bound of {widest:.3g}, which stands for "no limit", but the '
            "learner spreads its actions over the whole box. Give it the actuator's real bounds. "
            "If these are real, wrap the environment in gymnasium.wrappers.RescaleAction."
        )


def _observation_parts(space: gym_spaces.Space, path: tuple[str | int, ...]) -> Iterator[Part]:
    if isinstance(space, gym_spaces.Dict | gym_spaces.Tuple):
        items = space.spaces.items() if isinstance(space, gym_spaces.Dict) else enumerate(space)
        for key, inner in items:
            yield from _observation_parts(inner, (*path, key))
    elif isinstance(space, gym_spaces.Box) and (
        len(space.shape) > 2 or (len(space.shape) == 2 and space.dtype == np.uint8)
    ):
        raise SurefootError(
            f"Observations of shape {space.shape} look like images, and Surefoot's networks are "
            "dense. Use the simulator's state, or a wrapper that extracts a feature vector."
        )
    elif isinstance(space, gym_spaces.MultiBinary):
        yield _part(gym_spaces.Box(0, 1, space.shape, np.int8), path, "observation")
    else:
        yield _part(space, path, "observation")


def _action_part(space: gym_spaces.Space) -> Part:
    if isinstance(space, gym_spaces.MultiBinary):
        space = gym_spaces.MultiDiscrete(np.full(space.shape, 2), np.int8)
    part = _part(space, (), "action")
    if part.nvec:
        if (count := math.prod(part.nvec)) > MAX_ACTIONS:
            raise SurefootError(
                f"The action space's {len(part.nvec):,} entries have more combinations than the "
                f"limit of {MAX_ACTIONS:,}. Use fewer or coarser ones, or a Box that you round."
            )
        return replace(part, categories=count, factored=count > _MOST_UNFACTORED)
    if not part.categories and (None in part.low + part.high or "float" not in part.dtype):
        raise SurefootError(
            f"The action space {space} is not a bounded box of floats, so actions cannot be "
            "scaled to it. Give it finite bounds, or use (Multi)Discrete for whole numbers."
        )
    return part


def _part(space: gym_spaces.Space, path: tuple[str | int, ...], role: str) -> Part:
    if isinstance(space, gym_spaces.Discrete):
        _check_size(int(space.n), role)
        return Part(path, categories=int(space.n), start=int(space.start), dtype="int64")
    if isinstance(space, gym_spaces.MultiDiscrete) and space.nvec.size:
        nvec, starts = (tuple(x.ravel().tolist()) for x in (space.nvec, space.start))
        _check_size(sum(nvec), role)
        part = Part(path, space.shape, sum(nvec), dtype=str(space.dtype))
        return replace(part, nvec=nvec, starts=starts, factored=True)
    if isinstance(space, gym_spaces.Box):
        _check_size(space.low.size, role)
        low, high = (
            tuple(float(x) if np.isfinite(x) else None for x in bound.ravel())
            for bound in (space.low, space.high)
        )
        return Part(path, tuple(space.shape), low=low, high=high, dtype=str(space.dtype))
    if type(space).__module__.startswith("gym."):
        raise SurefootError(
            f"The {role} space holds a {type(space).__name__} of the old `gym` package. Build it "
            "from `gymnasium.spaces`: replace `import gym` with `import gymnasium as gym`."
        )
    raise SurefootError(
        f"The {role} space holds a {type(space).__name__}, but Surefoot takes Box, Discrete, "
        "MultiDiscrete and MultiBinary (and, for observations, Dicts and Tuples of them). Convert "
        "it with a wrapper, such as gymnasium.wrappers.FlattenObservation or TransformAction."
    )


def _check_size(size: int, role: str) -> None:
    if size > MAX_SIZE:
        raise SurefootError(
            f"The {role} space flattens to {size:,} numbers, past the limit of {MAX_SIZE:,}. "
            "Wrap the environment to give fewer features."
        )


def adopt_mask(simulator: Simulator) -> None:
    """Have a new run's simulator obey its action mask, if a reset shows that it has one."""
    if not simulator.spaces.discrete or simulator.jax_env:
        return
    simulator.reset(0)
    if simulator.given_mask(simulator.first_obs) is not None:
        simulator.spaces = replace(simulator.spaces, masked=True)
        _check_size(simulator.spaces.obs_size, "observation")


def centre_sensors(simulator: Simulator) -> None:
    """Give a new run's simulator its centre. The resets and steps go to the simulator's counts.

    Only float64 or large integers are looked at, whatever the space declares. Steps are taken only
    where resets alone do not show that a coordinate moves enough.
    """
    spaces = simulator.spaces
    if simulator.replayable or spaces.one_hot.all():
        return
    if not spaces.precise.all():  # a Box is float32 by default, whatever the simulator returns
        if not simulator.resets:
            simulator.reset(0)
        if any(np.asarray(x).dtype == np.float64 for x in jax.tree.leaves(simulator.first_obs)):
            parts = tuple(replace(part, dtype="float64") for part in spaces.observation)
            spaces = replace(spaces, observation=parts)
    if not spaces.precise.any():
        return
    probe = replace(simulator, failure=None)
    probe.spaces = near = spaces.centred_at(probe.reset(0))  # so that what follows keeps its digits
    seen = [near.centre + probe.reset(seed) for seed in range(_RESETS)]
    if spaces.needs_centre(np.array(seen)).any():
        actions = spaces.random_actions(_STEPS, stream(0, "centre"))
        seen += list(near.centre + play(GymVectorEnv(probe), _RESETS - 1, None, actions).next_obs)
    simulator.spaces = simulator.spaces.read_like(spaces.centred_on(np.array(seen)))
    simulator.steps += probe.steps
    simulator.resets += probe.resets
