"""Discrete actions and their masks, as networks see them.

An action is always one index. A network has an output for each action or, where a MultiDiscrete
has too many, for each value of each *factor*, whose values are the index's digits. A mask has a
flag for each such output, and ends the flat observation.
"""

import math
from itertools import accumulate, pairwise

import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, namespace

MASKS = ("action_mask", "action_masks")  # what environments call theirs
Categories = int | tuple[int, ...]  # how many actions there are, or how many values each factor has


def strides(factors: tuple[int, ...]) -> list[int]:
    """What a step in each factor adds to the index. The last one counts fastest."""
    return [math.prod(factors[i + 1 :]) for i in range(len(factors))]


def digits(actions: Actions, factors: tuple[int, ...], repeats: Categories = 1) -> Array:
    """Each factor's value, in so many columns."""
    xp = namespace(actions)
    stride, count = map(
        xp.asarray, np.array([strides(factors), factors], np.int32).repeat(repeats, 1)
    )
    return xp.astype(actions, xp.int32) // stride % count


def one_hot(actions: Actions, categories: Categories) -> Array:
    """A 1 for each output that belongs to the action."""
    xp = namespace(actions)
    if isinstance(categories, int):
        return xp.astype(actions == xp.arange(categories, dtype=xp.float32), xp.float32)
    own = digits(actions, categories, categories) == xp.asarray(_values(categories))
    return xp.astype(own, xp.float32)


def greedy(values: Array, factors: tuple[int, ...] = (), masked: Obs = None) -> Actions:
    """The best action for each row, among those that the observations `masked` allow."""
    xp = namespace(values)
    if masked is not None:
        values = xp.where(masked[..., -values.shape[-1] :] > 0.5, values, -xp.inf)
    if not factors:
        return xp.argmax(values, axis=-1, keepdims=True).astype(xp.float32)
    places = zip(pairwise(accumulate(factors, initial=0)), strides(factors), strict=True)
    return sum(greedy(values[..., first:last]) * float(stride) for (first, last), stride in places)


def permitted(
    actions: Actions, masked: Obs, categories: Categories, rng: np.random.Generator | None = None
) -> Actions:
    """The actions, with the nearest allowed value for each forbidden one, or a random one.

    With `rng`, uniformly random actions become uniform among those that are allowed.
    """
    factors = (categories,) if isinstance(categories, int) else categories
    distance = abs(digits(actions, factors, factors) - _values(factors))
    merit = -distance if rng is None else (distance == 0) + rng.random(distance.shape)
    return greedy(merit, factors, masked)


def _values(factors: tuple[int, ...]) -> Array:
    return np.array([value for count in factors for value in range(count)], np.int32)
