"""Risk labels (ENDURE, Eq. 7)."""

from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.records import Origin, Transitions
from surefoot.runs.run import Run

_MOST_SAMPLES = 100_000  # for one risk model, as in the paper
_MOST_NUMBERS = 12_000_000


class Labelled(NamedTuple):
    """Steps whose outcome is known."""

    obs: Array
    action: Array
    fails: Array


def risk_labels(log: Transitions, horizon: int) -> tuple[Array, Array]:
    """Eq. 7: whether failure follows each row within `horizon` steps, and whether that is known.

    It is unknown where a time limit, a break in the log or the log's end comes first.
    """
    rows = np.arange(len(log.failed))
    closes = log.terminated | log.truncated | np.append(log.origin[1:] != Origin.FOLLOWS, True)
    end, failure = _next(closes), _next(log.failed)
    fails = (failure <= end) & (failure - rows < horizon)
    return fails, fails | (end - rows + 1 >= horizon) | log.terminated[end]


def labelled_window(run: Run, first: int, last: int, horizon: int) -> Labelled:
    """The newest known labels among rows `first` to `last`. No later row is read."""
    room = min(_MOST_SAMPLES, _MOST_NUMBERS // run.manifest.spaces.obs_size)
    log = run.log(max(first, last - room), last)
    fails, known = risk_labels(log, horizon)
    return Labelled(log.obs[known], log.action[known], fails[known])


def _next(flags: Array) -> Array:
    """The first flagged row at or after each row; past the end where there is none."""
    flagged = np.where(flags, np.arange(len(flags)), len(flags))
    return np.minimum.accumulate(flagged[::-1])[::-1]
