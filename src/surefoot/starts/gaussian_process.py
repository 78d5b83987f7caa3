"""Selection through a Gaussian process. Where2Start, Algorithm 2 and section 4.3."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from surefoot.core.arrays import Array, stream
from surefoot.core.errors import SurefootError
from surefoot.core.programs import jit32
from surefoot.core.records import Starts, starts_at
from surefoot.core.settings import StartSettings
from surefoot.core.state_space import StateSpace
from surefoot.starts.condition import condition_score
from surefoot.starts.context import Score, StartContext
from surefoot.starts.selectors import box_is_scorable, from_visits

MAX_POINTS = 4096  # the fit is cubic in the number of points
_SCORE_NOISE = 0.05  # as a share of the scores' variance
_WIDEST_GAP = 0.42  # its variance: a little below the default threshold
_NEIGHBOURS = 64


def _squared_distances(first: Array, second: Array) -> Array:
    return jnp.sum((first[:, None] - second) ** 2, axis=-1)


@jit32
def posterior(known: Array, scores: Array, asked: Array, reach: Array) -> tuple[Array, Array]:
    """The mean, and the variance as a share of the prior's. Rasmussen and Williams, Alg. 2.1.

    The kernel is squared-exponential, and its length is half of `reach`.
    """
    own, cross = (jnp.exp(-2 * _squared_distances(known, x) / reach**2) for x in (known, asked))
    factor = jnp.linalg.cholesky(own + _SCORE_NOISE * jnp.eye(len(known)))
    weights, values = (
        solve_triangular(factor, x, lower=True) for x in (cross, scores - scores.mean())
    )
    return scores.mean() + values @ weights, jnp.maximum(1 - jnp.sum(weights**2, axis=0), 0)


@jit32
def scattered_reach(known: Array) -> Array:
    """The reach at which the loneliest point is about as unsure as the default threshold allows.

    No formula in the count and the dimension does that for both boxes and visited states.
    """
    distances = _squared_distances(known, known) + jnp.diag(jnp.full(len(known), jnp.inf))
    loneliest = distances.min(axis=1).argmax()
    near = jnp.argsort(distances[loneliest])[: min(_NEIGHBOURS, len(known) - 1)]
    reaches = (jnp.sqrt(distances[loneliest].min()) + 1e-3) * jnp.geomspace(8, 0.5, 8)
    _, variances = jax.vmap(posterior, (None, None, None, 0))(
        known[near], jnp.zeros(len(near)), known[loneliest][None], reaches
    )
    return jnp.interp(_WIDEST_GAP, variances[:, 0], reaches)


def pick(mean: Array, variance: Array, valid: Array, threshold: float) -> int:
    """Algorithm 2: the highest variance if it passes the threshold, else the highest mean."""
    merit = variance if np.max(variance, where=valid, initial=0) > threshold else mean
    return int(np.argmax(np.where(valid, merit, -np.inf)))


def grid_side(space: StateSpace, settings: StartSettings) -> int:
    """Points per coordinate, or an error where a grid cannot serve."""
    if not space.has_box or space.observe is None:
        raise SurefootError(
            "grid-gp needs a state space with bounds and `observe`. Use starts='condition', "
            "which can score visited states."
        )
    dimensions = max(len(space.free), 1)
    side = settings.grid_points or max(2, int(settings.candidates ** (1 / dimensions) + 1e-9))
    if side**dimensions > MAX_POINTS:
        raise SurefootError(
            f"A grid of {side} points along {dimensions} coordinates is past the limit of "
            f"{MAX_POINTS:,} points. Use starts='condition', whose cost is linear in the dimension."
        )
    return side


def shifted_grid(side: int, dimensions: int, seed: int, episode: int) -> Array:
    """An episode's grid in the unit cube. Each is the previous one, shifted within a cell."""
    cells = np.indices((side,) * dimensions).reshape(dimensions, -1).T
    return (cells + stream(seed, "grid", episode).random(dimensions)) / side


@dataclass(frozen=True)
class GaussianProcessSelector:
    """Scores one set of states, predicts on another, and starts one episode at the best."""

    grid: bool
    score: Score = condition_score

    def __call__(self, context: StartContext) -> Starts | None:
        space, count = context.state_space, context.settings.candidates
        if self.grid or box_is_scorable(context):
            known, asked = self._points(context)
            obs, states = context.observe(space.from_unit(known)), space.from_unit(asked)
        elif visits := from_visits(context, 2 * count):
            points = (visits.obs - visits.obs.min(0)) / (np.ptp(visits.obs, axis=0) + 1e-12)
            known, asked = points[:count], points[count:]
            obs, states = visits.obs[:count], visits.states[count:]
        else:
            return None
        valid = space.allows(states)
        if not valid.any():
            return None
        diagonal = len(known) ** (-1 / known.shape[1]) * known.shape[1] ** 0.5  # of a grid's cell
        reach = diagonal if self.grid else scattered_reach(known)
        mean, variance = jax.device_get(
            posterior(known, context.score(self.score, obs), asked, reach)
        )
        best = pick(mean, variance, valid, context.settings.variance_threshold)
        return starts_at(states[best][None], context.rng, mean[best])

    def _points(self, context: StartContext) -> Array:
        dimensions = len(context.state_space.free)
        if not self.grid:
            return context.rng.random((2, context.settings.candidates, dimensions))
        side, episode = grid_side(context.state_space, context.settings), context.history.episodes
        return [shifted_grid(side, dimensions, context.seed, len(episode) + k) for k in (0, 1)]
