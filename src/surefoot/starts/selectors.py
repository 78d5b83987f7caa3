"""The plain selectors: the environment's resets, uniform starts, and starts by score."""

from dataclasses import dataclass

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.records import Starts, starts_at
from surefoot.starts.candidates import box_is_scorable, from_box, from_visits, sobol_points
from surefoot.starts.condition import condition_score
from surefoot.starts.context import Score, StartContext

QUEUE = 32  # starts chosen at once, so that short episodes share one scoring pass


def uniform(context: StartContext) -> Starts | None:
    """Uniform over the box or, with no box, over visited states. Where2Start, section 4.2."""
    if context.state_space.has_box:
        return starts_at(context.state_space.sample(QUEUE, context.rng), context.rng)
    visits = from_visits(context, QUEUE)
    return visits and starts_at(visits.states, context.rng)


def draw_by_rank(scores: Array, count: int, rng: np.random.Generator) -> Array:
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
