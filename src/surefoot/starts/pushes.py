"""Pushes: new starts beside visited states, with other velocities.

The row before a push is a truncation, so the learner never has to predict one.
"""

import numpy as np

from surefoot.core.records import Starts, own_starts, starts_at
from surefoot.core.settings import caution_share
from surefoot.starts.condition import condition_score
from surefoot.starts.context import StartContext
from surefoot.starts.selectors import draw_by_rank

_CHAINS = 100  # a chain of pushes lasts about this share of the steps so far
_SHORTEST_CHAIN, _LONGEST_CHAIN = 100, 1000
_SCORED_STEPS = 32


def chained(context: StartContext) -> Starts:
    """One start: where the last episode was cut, pushed, or else an own reset.

    Chains are short at first, since a robot that lies on its back teaches nothing.
    """
    history, rng, settings = context.history, context.rng, context.settings
    starts = own_starts(1, context.state_size, rng)
    if history.steps - history.chosen_steps < (context.own_share or 0) * (history.steps + 1):
        return starts
    last = history.episodes[-1] if history.episodes else None
    chain = np.clip(history.steps / _CHAINS, _SHORTEST_CHAIN, _LONGEST_CHAIN)
    if last and not (last.terminated or last.failed) and rng.random() * chain > last.length:
        recent, row, score = history.recent(), -1, np.nan
        if settings.push_at == "condition":
            rows = -1 - np.arange(_SCORED_STEPS) % last.length
            scores = context.score(condition_score, recent.obs[rows])
            (best,) = draw_by_rank(scores, 1, rng)
            row, score = rows[best], scores[best]
        size = settings.push_size * caution_share(context.progress)
        state = context.state_space.pushed(recent.state[[row]], recent.state[::4], size, rng)
        if context.state_space.allows(state)[0]:
            starts = starts_at(state, rng, score)
    cut = min(rng.geometric(settings.push_rate), _LONGEST_CHAIN)
    return starts._replace(cut=np.full_like(starts.cut, cut))
