"""The limits at which episodes failed, and whether an observation is on course to cross one.

A log may hold five failures at the end of a track, too few for a critic to learn from. Yet they
show exactly where it ends, and every other row shows how the position moves.
"""

from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array, Obs, sigmoid
from surefoot.core.networks import Normaliser
from surefoot.core.pytrees import Model
from surefoot.core.records import Transitions
from surefoot.data.episodes import risk_labels
from surefoot.runs.run import Run

_STEPS_AHEAD = np.array([1, 2, 3, 5, 10, 20])
_RECOVERY = 0.2  # off the logit for each further step, in which the policy may yet turn back
_BORNE_OUT = 0.8  # of the risk that a forecast states in the log, a failure must follow so much
_SHARPEST = 1e-4  # of half a coordinate's range
_CLEAR = 3  # failures past a limit; one or two may lie there by chance
_MIRRORED = 0.9, 1.02  # times a limit: the log's reach on the other side of 0, to suggest its twin
_MOST_LIMITS = 16
_MOST_ROWS = 20_000
_MOST_NUMBERS = 2_000_000


class Forecasts(Model):
    """Logits of being past a limit some steps from now, each linear in the observation."""

    normaliser: Normaliser
    weights: Array  # (obs_size, forecasts)
    biases: Array
    stored_as = "limit-forecasts normaliser weights biases"

    def __call__(self, obs: Obs) -> Array:
        return self.normaliser(obs) @ self.weights + self.biases


class Limits(NamedTuple):
    """Each holds where `obs @ sides <= values`."""

    sides: Array  # (obs_size, limits): 1 at an upper limit's coordinate, -1 at a lower one's
    values: Array
    witnesses: Array  # (limits, limits): 1 where the row's failures speak for the column
    explained: float  # the share of the failures that lie past a clear limit
    normaliser: Normaliser  # maps the logged range to [-1, 1]


def find_limits(run: Run) -> Limits:
    """The fewest edges of the safe observations that the failures lie beyond, by greedy cover.

    A velocity may also peak in a fall, but the position has then explained that failure already.
    A clear limit also gets its mirror image, where the log comes near that and stops short of it.
    """
    spaces, fallen = run.manifest.spaces, []
    most: Array = -np.inf
    room = _MOST_NUMBERS // spaces.obs_size
    for piece in run.pieces():
        signed = np.hstack([piece.next_obs, -piece.next_obs])
        most = np.maximum(most, signed[~piece.failed].max(0, initial=-np.inf))
        fallen.append(signed[piece.failed][: 1 + room * len(signed) // run.rows].copy())
    failures = np.concatenate(fallen)
    most = np.where(np.isfinite(most), most, failures.max(0))  # where every step failed
    beyond = (failures > most) & ~np.tile(spaces.one_hot, 2)
    counts: dict[int, int] = {}
    while beyond.any() and len(counts) < _MOST_LIMITS:
        column = beyond.sum(0).argmax()
        counts[column], beyond = beyond[:, column].sum(), beyond[~beyond[:, column]]
    clear, sources = [c for c in counts if counts[c] >= _CLEAR], {c: c for c in counts}
    for column in clear:
        twin = (column + spaces.obs_size) % len(most)
        if (
            twin not in counts
            and _MIRRORED[0] * most[column] < most[twin] < _MIRRORED[1] * most[column]
        ):
            sources[twin] = column
    columns, origins = np.array([list(sources), list(sources.values())], int)
    witnesses = (columns[:, None] == columns) | (columns[:, None] == origins)
    coordinates = np.arange(spaces.obs_size)[:, None]
    sides = np.float32(columns == coordinates) - (columns == coordinates + spaces.obs_size)
    high, minus_low = np.split(most[None] / 2, 2, axis=1)
    half = np.where(high + minus_low > 0, high + minus_low, 1)
    explained = sum(counts[column] for column in clear) / len(failures)
    values = np.maximum(most[columns], most[origins])
    return Limits(sides, values, witnesses, explained, Normaliser(high - minus_low, half))


def fit_forecasts(run: Run, limits: Limits, horizon: int) -> Forecasts | None:
    """The forecasts that the log bears out, if any.

    That drops those of a limit which the policy often heads for and turns away from, as in a gait.
    """
    if not len(limits.values):
        return None
    ahead, normaliser = _STEPS_AHEAD[horizon >= _STEPS_AHEAD], limits.normaliser
    stride = 1 + run.rows // min(_MOST_ROWS, _MOST_NUMBERS // len(limits.sides) + 1)
    pieces = [_excesses(piece, limits, ahead, stride) for piece in run.pieces()]
    obs, excesses = map(np.concatenate, zip(*pieces, strict=True))
    x = np.column_stack([normaliser(obs), np.ones(len(obs))])
    lines = []
    for steps, excess in zip(ahead, excesses.swapaxes(0, 1), strict=True):
        if (known := np.isfinite(excess[:, 0])).any():
            line = np.linalg.lstsq(x[known], excess[known], rcond=1e-5)[0]
            # The scale of the logistic distribution that has the residuals' deviation.
            line /= 3**0.5 / np.pi * (excess[known] - x[known] @ line).std(0) + _SHARPEST
            line[-1] -= _RECOVERY * (steps - 1)
            lines.append(np.float32(line))
    every = np.hstack(lines)
    forecasts, totals = Forecasts(normaliser, every[:-1], every[-1]), np.zeros((2, every.shape[1]))
    for piece in run.pieces():
        fails, known = risk_labels(piece, horizon)
        totals += np.array([fails, known]) @ sigmoid(forecasts(piece.obs))
    borne_out, stated = (totals.reshape(2, len(lines), -1) @ limits.witnesses).reshape(2, -1)
    if not (kept := borne_out > _BORNE_OUT * stated).any():
        return None
    return Forecasts(normaliser, np.ascontiguousarray(every[:-1, kept]), every[-1, kept])


def _excesses(log: Transitions, limits: Limits, ahead: Array, stride: int) -> tuple[Obs, Array]:
    """Some rows, and how far past each limit they are so many steps on; NaN after their episode."""
    rows, episode = np.arange(0, len(log.obs), stride), np.cumsum(log.origin != 0)
    later = rows[:, None] + ahead - 1
    within = np.pad(episode, (0, ahead[-1]), constant_values=-1)[later] == episode[rows, None]
    unit = limits.normaliser.scale @ abs(limits.sides)
    excess = (log.next_obs @ limits.sides - limits.values) / unit
    return log.obs[rows], np.where(within[..., None], excess.take(later, 0, mode="clip"), np.nan)
