"""The map of scores: the condition number of the learner as training left it."""

from collections.abc import Iterator

import jax
import numpy as np
from msgspec.structs import replace

from surefoot.core.arrays import stream
from surefoot.core.errors import BadFile
from surefoot.core.networks import Agent
from surefoot.core.options import parse, part
from surefoot.core.records import Origin
from surefoot.core.settings import LearnerSettings, Settings
from surefoot.core.state_space import StateSpace
from surefoot.learners.choose import make_learner
from surefoot.report.maps import Plane, binned_means
from surefoot.report.schema import Figure
from surefoot.report.stored_figures import Source, episode_starts, evenly
from surefoot.runs.files import read_tensors
from surefoot.runs.migration import as_trained
from surefoot.runs.run import Run
from surefoot.starts.condition import condition_score

_STATES, _SIDE = 4096, 16
_LEARNER = ".memory.learning.state"  # its place among the arrays that a run resumes from


def starts_over_scores(source: Source, space: StateSpace | None) -> Iterator[Figure]:
    """Starts, over the scores of the state box, or else of logged states."""
    (plain,), run, rng = episode_starts(source), source.run, stream(0, "score map")
    if run.manifest.resume is None:  # only the policies were kept, and a score needs the critic
        yield plain
        return
    places, noun = source.places
    if space and space.has_box and space.observe and noun == "state":
        states = space.sample(_STATES, rng)
        obs, _ = run.manifest.spaces.flatten(space.observe(states))
    else:
        rows = evenly(len(places), _STATES)
        states, obs = places[rows], source.log.obs[rows]
    scores = np.log10(np.maximum(condition_score(stored_agent(run), obs, rng), 1e-12))
    plane = Plane.choose(states, scores, source.axes, noun)
    if len(plane.columns) < 2:
        yield plain
        return
    cells, extent = binned_means(plane.project(states), scores, _SIDE)
    series = []
    for name, origin in (("chosen", Origin.CHOSEN), ("own resets", Origin.OWN)):
        starts = places[source.log.origin == origin]
        series.append(plane.series(name, starts[evenly(len(starts), 500)]))
    x_label, y_label = plane.labels
    note = "The map is the condition number after training, averaged over the other coordinates."
    yield replace(
        plain,
        x_label=x_label,
        y_label=y_label,
        series=series,
        cells=cells,
        extent=extent,
        note=note + source.caveat,
    )


def stored_agent(run: Run) -> Agent:
    """The learner's networks at the run's last commit."""
    manifest = run.manifest
    assert manifest.resume is not None
    settings = part(parse(Settings, as_trained(manifest.settings)), LearnerSettings)
    learner, tensors = (
        make_learner(settings, manifest.spaces),
        read_tensors(run.path, manifest.resume),
    )

    def stored(path: jax.tree_util.KeyPath, fresh: object) -> object:
        leaf = tensors.get(_LEARNER + jax.tree_util.keystr(path))
        if leaf is None or leaf.shape != np.shape(fresh):  # type: ignore[call-overload]
            raise BadFile(f"The learner stored in {run.path} does not fit the run's settings.")
        return leaf

    state = jax.tree.map_with_path(stored, learner.init(stream(0, "outline")))
    actor = run.read_actor(manifest.latest) if manifest.latest else run.actor(-1)
    return learner.agent(state, actor.normaliser)
