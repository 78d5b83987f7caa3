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
from surefoot.starts.candidates import before_failures, from_visits
from surefoot.starts.context import StartContext
from surefoot.starts.history import History
from surefoot.starts.pushes import chained
from surefoot.starts.selectors import QUEUE, Scored, uniform

_OWN_SHARES = (0.25, 0.5)  # of the steps, at the run's beginning and end
_SHORTEST, _LONGEST = 10, 1000
_MOST_REPLAYED = 0.5  # of chosen starts, when every own episode fails
_PUSHED = 0.125  # of chosen starts in a box, whose own draws vary velocities far more
_RECENT_EPISODES = 100


def auto(context: StartContext) -> Starts | None:
    """The next starts, each with the length at which its episode is cut."""
    history, space, rng = context.history, context.state_space, context.rng
    pushes = bool(space.velocities and context.settings.push_rate)
    if pushes and not space.has_box:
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
    if starts is None:
        # An own episode that never ends would otherwise swallow the rest of the budget.
        horizon = max(history.steps // 3, 5 * _SHORTEST)
        starts = own_starts(2, context.state_size, context.rng)
    return starts._replace(cut=np.full_like(starts.cut, horizon))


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
