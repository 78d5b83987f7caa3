"""`starts="auto"`: one rule for every task, which reads only how the run has gone so far.

With velocities and no box, as on a robot, episodes are chains of pushes. Otherwise:

1. The environment's own resets get a share of the *steps*, which grows over the run. So long own
   episodes cannot crowd out chosen ones, and the policy ends up trained where it will be used.
2. Chosen episodes are short, so that few steps reach many places. They lengthen as the run grows,
   up to the discount's horizon.
3. The more often own episodes fail, the more chosen ones begin near a logged failure.
   The rest are uniform over the box or, without a box, visited states of high condition number.
4. Where there are velocities, a few are pushes beside visited states.
"""

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.records import Starts, own_starts, starts_at
from surefoot.core.settings import StartSettings, caution_share
from surefoot.core.state_space import StateSpace
from surefoot.data.episodes import History
from surefoot.starts.condition import condition_score
from surefoot.starts.context import StartContext
from surefoot.starts.selectors import (
    QUEUE,
    Scored,
    before_failures,
    draw_by_rank,
    from_visits,
    uniform,
)

_OWN_SHARES = (0.25, 0.5)  # of the steps, at the run's beginning and end
_SHORTEST, _LONGEST = 10, 1000
_MOST_REPLAYED = 0.5  # of chosen starts, when every own episode fails
_PUSHED = 0.125  # of chosen starts in a box, whose own draws vary velocities far more
_RECENT_EPISODES = 100
_CHAINS = 30  # a chain of pushes lasts about the steps so far, divided by this
_SHORTEST_CHAIN, _LONGEST_CHAIN = 200, 1000
_STALLED_LINKS = 4
_SCORED_STEPS = 32


def auto(context: StartContext) -> Starts | None:
    """The next starts, each with the length at which its episode is cut."""
    history, space, rng = context.history, context.state_space, context.rng
    pushes = bool(space.velocities and context.settings.push_rate)
    if is_chained(space, context.settings):
        return chained(context)
    horizon = min(1 / max(1 - context.gamma, 1 / _LONGEST), history.steps / 16)
    horizon = max(round(horizon), _SHORTEST)
    share = context.own_share
    if share is None:
        share = float(np.interp(context.progress, (0, 1), _OWN_SHARES))
    starts = None
    if history.steps - history.chosen_steps >= share * (history.steps + 1):
        if context.rng.random() < _MOST_REPLAYED * _own_failure_rate(history):
            states = _varied(before_failures(context, QUEUE, horizon), context)
            starts = starts_at(states, context.rng) if len(states) else None
        starts = starts or (uniform(context) if space.has_box else Scored()(context))
        if pushes and starts and (visits := from_visits(context, QUEUE)):
            moved = space.pushed(visits.states, visits.states, context.settings.push_size, rng)
            beside = (rng.random(QUEUE) < _PUSHED) & space.allows(moved)
            count = len(starts.seed)
            starts.state[beside[:count]] = moved[:count][beside[:count]]
    return _own(context, 2) if starts is None else starts.cut_at(horizon)


def is_chained(space: StateSpace | None, settings: StartSettings) -> bool:
    """Whether episodes are chains of pushes."""
    return bool(space and space.velocities and settings.push_rate and not space.has_box)


def _own(context: StartContext, count: int) -> Starts:
    """Own resets, cut so that an episode that never ends cannot swallow the budget."""
    starts = own_starts(count, context.state_size, context.rng)
    return starts.cut_at(max(context.history.steps // 3, 5 * _SHORTEST))


def _varied(states: Array, context: StartContext) -> Array:
    """Redraw half the coordinates from the box: an exact replay only repeats its failure."""
    space, rng = context.state_space, context.rng
    if not (space.has_box and len(states)):
        return states
    states = np.where(rng.random(states.shape) < 0.5, space.sample(len(states), rng), states)
    return states[space.allows(states)]


def _own_failure_rate(history: History) -> float:
    own = [episode.failed for episode in history.episodes[-_RECENT_EPISODES:] if not episode.chosen]
    return float(np.mean(own[-10:])) if own else 0.0


def chained(context: StartContext) -> Starts:
    """One start: where the last episode was cut, pushed, or else an own reset.

    Chains are short at first, since a robot that lies on its back teaches nothing. The row
    before a push is a truncation, so the learner never has to predict one.
    """
    history, rng, settings = context.history, context.rng, context.settings
    starts = own_starts(1, context.state_size, rng)
    if history.steps - history.chosen_steps < (context.own_share or 0) * (history.steps + 1):
        return _own(context, 1)
    last, room = history.episodes[-1] if history.episodes else None, _room(context)
    chain = np.clip(history.steps / _CHAINS, _SHORTEST_CHAIN, _LONGEST_CHAIN)
    if (
        last
        and room
        and not (last.terminated or last.failed)
        and rng.random() * chain > last.length
    ):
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
    return starts.cut_at(
        min(rng.geometric(settings.push_rate), room if starts.chosen[0] else _LONGEST_CHAIN)
    )


def _room(context: StartContext) -> int:
    """The steps left before the chain meets a time limit. A long chain is left to end at random."""
    episodes = context.history.episodes
    # A simulator with a clock of its own ends each further link at its first step.
    if all(episode.length == 1 for episode in episodes[-_STALLED_LINKS:]):
        return 0
    if (room := context.episode_cap) >= _LONGEST_CHAIN:
        return _LONGEST_CHAIN
    for episode in reversed(episodes):
        room -= episode.length - episode.chosen  # a link begins by repeating a step
        if not episode.chosen:
            break
    return room + 1 if room > 0 else 0
