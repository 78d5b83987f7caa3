"""The region in which a run has data. Outside it, no low risk may be stated.

It is a box, within which an observation must also lie near one of some landmarks. Distances are
Mahalanobis's, so that values which each occur, but never together, are far from all of them.
"""

import numpy as np

from surefoot.core.arrays import Array, Obs, namespace, stream
from surefoot.core.networks import Normaliser
from surefoot.core.pytrees import Model, static
from surefoot.core.spaces import Spaces
from surefoot.runs.run import Run

_MOST_ROWS = 8192
_MOST_NUMBERS = 4_000_000
_MOST_DIRECTIONS = 384
_LANDMARKS = 128
_BLOCKS = 20  # of consecutive rows; every second one is held out to find the radius
_RIDGE = 0.05  # of half a coordinate's range: no direction counts as thinner
_LEEWAY = 1.5  # times the furthest that a held-out row lay from its landmark
_MARGIN = 0.1  # of a coordinate's range, up to 10 coordinates; more have more chances to stray
_TAIL = 0.002  # the box also reaches further by thrice what this share of the rows spans
_FAR = 1e30


class Support(Model):
    """Tells the observations that are like the data from all others, NaN included."""

    low: Array
    high: Array
    normaliser: Normaliser
    whitening: Array  # (obs_size, directions)
    landmarks: Array  # (directions, landmarks), whitened
    lengths: Array  # each landmark's squared length
    radius: float = static()
    stored_as = "support low high normaliser whitening landmarks lengths radius"

    def __call__(self, obs: Obs) -> Array:
        xp = namespace(obs)
        within = xp.astype((obs >= self.low) & (obs <= self.high), xp.float32).sum(axis=1)
        z = self.normaliser(obs) @ self.whitening
        nearest = (self.lengths - 2 * (z @ self.landmarks)).min(axis=1) + (z * z).sum(axis=1)
        return (within == float(self.low.shape[0])) & (nearest <= self.radius**2)


def fit_support(run: Run, further: list[Array] | None = None) -> Support:
    """The support of the run's log, and of any `further` batches of observations."""
    spaces, further = run.manifest.spaces, further or []
    room = min(_MOST_ROWS, _MOST_NUMBERS // spaces.obs_size)
    stride = 1 + (run.rows + sum(map(len, further))) // room
    kept, ends, fallen = [np.concatenate(further)[::stride]] if further else [], [*further], []
    for piece in run.pieces():
        kept.append(piece.obs[::stride].copy())
        ends.append(np.stack([piece.obs.min(0), piece.obs.max(0)]))
        fallen.append(piece.next_obs[piece.failed & piece.terminated])
    obs, extremes, failures = (np.concatenate(x, dtype=np.float64) for x in (kept, ends, fallen))
    least, most = extremes.min(0), extremes.max(0)
    # Readings that are mostly zero, such as contact forces, have not shown their own range.
    idle = ((obs == 0).mean(0) > 0.9) & ~spaces.one_hot
    width = np.where(idle, (most - least).max(where=idle, initial=0), most - least)
    width[spaces.one_hot] = 0
    low, high = -_edge(-obs, -least, width, -failures), _edge(obs, most, width, failures)

    varies = (most > least) & ~spaces.one_hot
    half = np.where(varies, (most - least) / 2, 1)
    normaliser = Normaliser(*np.array([[obs.mean(0)], [half]], np.float32))
    basis = _basis(varies)
    x = normaliser(obs) @ basis
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    axes /= np.sqrt(variances + _RIDGE**2)
    low, high = _possible(spaces, low, high, least, most)
    return Support(low, high, normaliser, np.float32(basis @ axes), *_cover(np.float32(x @ axes)))


def guess_support(normaliser: Normaliser, spaces: Spaces) -> Support:
    """The support where only the data's means and deviations are left, as in a copy of format 1.

    The more coordinates there are, the further the rarest of them strays in ordinary episodes.
    """
    mean, size = normaliser.mean[0], spaces.obs_size
    reach = max(3.5, size**2 / 8) * normaliser.scale[0]
    low, high = _possible(spaces, mean - reach, mean + reach, mean, mean)
    basis = _basis(~spaces.one_hot).astype(np.float32)
    origin = np.zeros((basis.shape[1], 1), np.float32)
    return Support(low, high, normaliser, basis, origin, origin[0].copy(), 2.0 + size)


def _edge(obs: Obs, most: Array, width: Array, failures: Array) -> Array:
    """How high each coordinate may go: further where its tail is long, but not into failure."""
    tail = most - np.quantile(obs, 1 - _TAIL, axis=0)
    crowd = max(1, np.count_nonzero(width) / 10)
    edge = most + crowd * (_MARGIN * width + 3 * tail) + 1e-5 * abs(most) + 1e-12
    # Among many coordinates, some peak in a fall by chance. A true limit explains many failures.
    enough = 1 if crowd == 1 else max(3, len(failures) / 10)
    for column in np.flatnonzero((failures > most).sum(0) >= enough):
        beyond = failures[failures[:, column] > most[column], column]
        edge[column] = min(edge[column], np.median(beyond))
    return edge


def _possible(spaces: Spaces, low: Array, high: Array, least: Array, most: Array) -> list[Array]:
    """A box cut to the declared bounds, on the sides where the data kept to them."""
    box: list[Array] = []
    for side, sign, edge, seen in (("low", -1, low, least), ("high", 1, high, most)):
        bounds = [b for p in spaces.parts for b in getattr(p, side) or [None] * p.size]
        declared = sign * (np.array(bounds, float) - spaces.centre)
        declared += 1e-6 * abs(declared)
        limit = np.where(declared >= sign * seen, declared, _FAR)
        box.append(np.float32(sign * np.minimum(sign * edge, limit)))
    return box


def _basis(used: Array) -> Array:
    """Orthonormal directions among the `used` coordinates. Random ones keep distances best."""
    count = int(used.sum())
    drawn = stream(0, "support").normal(size=(count, min(count, _MOST_DIRECTIONS)))
    basis = np.zeros((len(used), max(drawn.shape[1], 1)))
    basis[used, : drawn.shape[1]] = np.linalg.qr(drawn)[0]
    return basis


def _cover(z: Array) -> tuple[Array, Array, float]:
    """Landmarks by farthest-point traversal (Gonzalez, 1985), and a radius that new rows keep to.

    The first half come from half of the rows, and the other rows then show how far new ones lie.
    """
    lengths, held = (z * z).sum(1), np.arange(len(z)) * _BLOCKS // len(z) % 2 == 1
    gaps, picks, radius = np.full(len(z), np.inf), [int(lengths.argmin())], 0.0
    while len(picks) < _LANDMARKS:
        gaps = np.minimum(gaps, lengths - 2 * z @ z[picks[-1]] + lengths[picks[-1]])
        if early := len(picks) <= _LANDMARKS // 2:
            radius = _LEEWAY * max(float(gaps.max()), 0) ** 0.5
        picks.append(int(np.where(held & early, -1, gaps).argmax()))
    # Between the few values of a discrete coordinate, a whole deviation is still near.
    return np.ascontiguousarray(z[picks].T), lengths[picks], max(radius, 1.0)
