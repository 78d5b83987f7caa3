"""Selection through a Gaussian process. Where2Start, Algorithm 2 and section 4.3."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.errors import SurefootError
from surefoot.core.records import Starts, starts_at
from surefoot.core.settings import StartSettings
from surefoot.core.state_space import StateSpace
from surefoot.starts.candidates import box_is_scorable, from_visits
from surefoot.starts.condition import condition_score
from surefoot.starts.context import Score, StartContext

MAX_POINTS = 4096  # the fit is cubic in the number of points
_SCORE_NOISE = 0.05  # as a share of the scores' variance


@jax.jit
def posterior(known: Array, scores: Array, asked: Array, scale: Array) -> tuple[Array, Array]:
    """The mean, and the variance as a share of the prior's, under a squared-exponential kernel."""
    from tinygp import GaussianProcess, kernels

    centre, spread = scores.mean(), scores.std() + 1e-12
    process = GaussianProcess(kernels.ExpSquared(scale), known, diag=jnp.asarray(_SCORE_NOISE))
    mean, variance = process.predict((scores - centre) / spread, asked, return_var=True)
    return centre + spread * mean, jnp.maximum(variance, 0)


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
        # A shorter kernel than a cell's diagonal leaves gaps whose variance always wins.
        diagonal = len(known) ** (-1 / known.shape[1]) * known.shape[1] ** 0.5
        mean, variance = jax.device_get(
            posterior(known, context.score(self.score, obs), asked, diagonal)
        )
        best = pick(mean, variance, valid, context.settings.variance_threshold)
        return starts_at(states[best][None], context.rng, mean[best])

    def _points(self, context: StartContext) -> Array:
        dimensions = len(context.state_space.free)
        if not self.grid:
            return context.rng.random((2, context.settings.candidates, dimensions))
        side, episode = grid_side(context.state_space, context.settings), context.history.episodes
        return [shifted_grid(side, dimensions, context.seed, len(episode) + k) for k in (0, 1)]
