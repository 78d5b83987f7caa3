"""The plain selectors, uniform and by score, and the states among which they choose."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array, Obs, PerRow, States
from surefoot.core.records import Starts, starts_at
from surefoot.starts.condition import condition_score
from surefoot.starts.context import Score, StartContext

QUEUE = 32  # starts chosen at once, so that short episodes share one scoring pass


class Candidates(NamedTuple):
    """States with their flat observations."""

    states: States
    obs: Obs


@cache
def _sobol(dimensions: int, count: int) -> Array:
    from scipy.stats import qmc  # slow to import, and most selectors never need it

    return qmc.Sobol(dimensions, scramble=False).random_base2((count - 1).bit_length())[:count]


def sobol_points(dimensions: int, count: int, rng: np.random.Generator) -> Array:
    """Evenly spread points of the unit cube, shifted at random (Cranley and Patterson, 1976)."""
    return (_sobol(dimensions, count) + rng.random(dimensions)) % 1


def box_is_scorable(context: StartContext) -> bool:
    """Whether states of the box can be scored without visiting them."""
    return context.state_space.has_box and context.state_space.observe is not None


def from_box(context: StartContext, points: Array) -> Candidates:
    """The states at points of the unit cube. Random valid ones replace the invalid."""
    space = context.state_space
    states = space.from_unit(points)
    invalid = ~space.allows(states)
    if invalid.any():
        states[invalid] = space.sample(int(invalid.sum()), context.rng)
    return Candidates(states, context.observe(states))


def from_visits(context: StartContext, count: int) -> Candidates | None:
    """Snapshots of recently visited states from which the episode went on, if there are any."""
    if not context.history.steps:
        return None
    recent = context.history.recent()
    usable = np.flatnonzero(~(recent.failed | recent.terminated))
    usable = usable[context.state_space.allows(recent.state[usable])] if len(usable) else usable
    if not len(usable):
        return None
    rows = context.rng.choice(usable, count)
    return Candidates(recent.state[rows], recent.obs[rows])


def before_failures(context: StartContext, count: int, horizon: int) -> Array:
    """Up to `count` states that came a quarter of a horizon to a whole one before a failure."""
    recent, rng = context.history.recent(), context.rng
    failures = np.flatnonzero(recent.failed)
    if not len(failures):
        return recent.state[:0]
    rows = rng.choice(failures, count)
    openings = np.union1d(0, np.flatnonzero(recent.origin))
    opened = openings[np.searchsorted(openings, rows, side="right") - 1]
    rows = rows - rng.integers(horizon // 4, horizon, count)
    # A short episode has no such state, and its own start may have been hopeless.
    states = recent.state[rows[(rows > opened) & ~recent.failed[np.maximum(rows - 1, 0)]]]
    return states[context.state_space.allows(states)] if len(states) else states


def uniform(context: StartContext) -> Starts | None:
    """Uniform over the box or, with no box, over visited states. Where2Start, section 4.2."""
    if context.state_space.has_box:
        return starts_at(context.state_space.sample(QUEUE, context.rng), context.rng)
    visits = from_visits(context, QUEUE)
    return visits and starts_at(visits.states, context.rng)


def draw_by_rank(scores: PerRow, count: int, rng: np.random.Generator) -> Array:
    """Indices drawn with odds of 1/rank. Always taking the top score can stick to one region."""
    odds = 1 / np.arange(1, len(scores) + 1)
    return rng.choice(np.argsort(-scores), count, p=odds / odds.sum())


@dataclass(frozen=True)
class Scored:
    """Scores a fixed number of Sobol points, or of visited states, and favours the highest.

    With the default score this is `starts="condition"`. Pass `Scored(my_score)` for your own.
    """

    score: Score = condition_score

    def __call__(self, context: StartContext) -> Starts | None:
        count, space = context.settings.candidates, context.state_space
        if box_is_scorable(context):
            candidates = from_box(context, sobol_points(len(space.free), count, context.rng))
        elif not (candidates := from_visits(context, count)):  # type: ignore[assignment]
            return None
        scores = context.score(self.score, candidates.obs)
        rows = draw_by_rank(scores, QUEUE, context.rng)
        return starts_at(candidates.states[rows], context.rng, scores[rows])
