"""Figures from what a run stores. None of them steps a simulator.

Each function yields its figures, or raises a `SurefootError` that says why it has none.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from surefoot.core.arrays import Array, stream
from surefoot.core.errors import SurefootError
from surefoot.core.networks import Agent
from surefoot.core.options import parse, part
from surefoot.core.records import Origin, Transitions, join
from surefoot.core.settings import LearnerSettings, Settings
from surefoot.core.state_space import StateSpace
from surefoot.core.statistics import rate_interval
from surefoot.ensemble.delivery import stored_policy
from surefoot.ensemble.diversity import diversity_matrix
from surefoot.learners import make_learner
from surefoot.report.maps import Axes, Plane, binned_means
from surefoot.report.schema import Figure, Series
from surefoot.report.sections import evaluation_names
from surefoot.runs.migration import as_trained
from surefoot.runs.run import Run
from surefoot.runs.verdict.evidence import evaluations
from surefoot.safety.risk import read_risk_model, why_no_risk
from surefoot.starts.condition import condition_score

_SEGMENTS = 4  # of the log, so that a long run's report costs no more than a short one's
_DOTS = 500
TRAIL = 100  # steps shown before a failure
_STATES, _SIDE = 4096, 16


class Source:
    """A run, with a bounded part of its log."""

    def __init__(self, run: Run, axes: Axes = None) -> None:
        self.run, self.axes = run, axes
        self.whole = len(run.manifest.log) <= _SEGMENTS
        self.caveat = (
            "" if self.whole else f" Drawn from {_SEGMENTS} evenly spaced parts of the log."
        )

    @cached_property
    def log(self) -> Transitions:
        """Evenly spaced segments, none of which seems to continue the one before it."""
        segments = self.run.manifest.log
        if not self.run.rows:
            raise SurefootError("The run holds no transition log.")
        pieces = [self.run.read_segment(segments[i]) for i in evenly(len(segments), _SEGMENTS)]
        log = join(pieces)
        if not self.whole:
            seams = np.cumsum([len(piece.obs) for piece in pieces[:-1]])
            log.origin[seams[log.origin[seams] == Origin.FOLLOWS]] = Origin.RESUMES
        return log

    @property
    def places(self) -> tuple[Array, str]:
        """Where each logged step was taken: its state if that could be read, and what it is."""
        return (self.log.state, "state") if self.log.state.size else (self.log.obs, "observation")


def evenly(total: int, most: int) -> Array:
    """At most so many indices below `total`, evenly spaced, ending with the last."""
    return np.linspace(total - 1, 0, min(total, most)).round().astype(int)[::-1]


def measured(name: str, x: Sequence[Any], summaries: Sequence[Mapping[str, Any]]) -> Series:
    """Mean returns with their intervals."""
    low, high = zip(*(s["return_interval"] or (None, None) for s in summaries), strict=True)
    return Series(name, list(x), [s["mean_return"] for s in summaries], list(low), list(high))


def training_curves(source: Source) -> Iterator[Figure]:
    """How training episodes went, between one checkpoint and the next."""
    checkpoints = source.run.manifest.checkpoints
    note = "These episodes explore, and some start from chosen states. They test no policy."
    for metric, title, label in (
        ("episode_return", "Return in training", "mean return"),
        ("failure_rate", "Failures in training", "share of episodes"),
    ):
        known = [entry for entry in checkpoints if entry.metrics.get(metric) is not None]
        if known:
            series = Series("", [e.step for e in known], [e.metrics[metric] for e in known])
            yield Figure(title, "lines", "training step", label, [series], note=note)


def episode_starts(source: Source) -> Iterator[Figure]:
    """Own and chosen starts, the latter shaded by the score that they had when chosen."""
    log, (places, noun) = source.log, source.places
    own, chosen = (np.flatnonzero(log.origin == kind) for kind in (Origin.OWN, Origin.CHOSEN))
    own, chosen = own[evenly(len(own), _DOTS)], chosen[evenly(len(chosen), _DOTS)]
    if not len(rows := np.concatenate([chosen, own])):
        raise SurefootError("No episode starts in the part of the log that was read.")
    scored = chosen[log.score[chosen] > 0]
    scores = np.log10(log.score[scored])
    telling = (scored, scores) if len(scored) else (rows, np.zeros(len(rows)))
    plane = Plane.choose(places[telling[0]], telling[1], source.axes, noun)
    series = [
        plane.series("chosen", places[np.setdiff1d(chosen, scored)]),
        plane.series("own resets", places[own]),
        plane.series("scored", places[scored], scores),
    ]
    note = "Shaded starts were chosen by score, as it stood at the time." * bool(len(scored))
    yield Figure(
        "Where episodes started",
        "scatter",
        *plane.labels,
        series,
        shade_label="log₁₀ score",
        note=note + source.caveat,
    )


def who_acts(source: Source) -> Iterator[Figure]:
    """The member that the vote picks in logged states."""
    if source.run.manifest.policy is None:
        return
    ensemble, (places, noun) = stored_policy(source.run, "ensemble", everyone=True), source.places
    rows = evenly(len(places), _DOTS)
    acting = np.array([*ensemble.checkpoints, -1])[ensemble(source.log.obs[rows]).member]
    if (acting < 0).any():
        raise SurefootError("The ensemble blends its members, so no single one acts.")
    plane = Plane.choose(places[rows], acting, source.axes, noun)
    members, counts = np.unique(acting, return_counts=True)
    note = (
        f"In {len(rows):,} logged states, {len(members)} of {len(ensemble.checkpoints)} members "
        f"act. Checkpoint {members[counts.argmax()]} acts most, in {counts.max() / len(rows):.0%}."
    )
    yield Figure(
        "Which member acts where",
        "scatter",
        *plane.labels,
        [plane.series("member", places[rows], acting)],
        shade_label="checkpoint",
        note=note + source.caveat,
    )


def diversity(source: Source) -> Iterator[Figure]:
    """How different the states of each pair of checkpoints are. It reads the whole log."""
    if len(source.run.manifest.checkpoints) > 1 and len(source.log.obs):
        yield Figure(
            "Diversity of checkpoints",
            "grid",
            "checkpoint",
            "checkpoint",
            cells=diversity_matrix(source.run).tolist(),
            shade_label="diversity",
            note="Darker pairs visited more different states in training.",
        )


def noise_curves(source: Source) -> Iterator[Figure]:
    """Return against noise level, one figure for each kind. The latest result at a level stands."""
    found: dict[tuple[str, str], dict[str, dict[float, Any]]] = defaultdict(dict)
    for entry in evaluations(source.run):
        name = ", ".join(evaluation_names(source.run, entry))
        for row in entry["noise"]:
            found[row["kind"], entry["noise_units"]].setdefault(name, {})[row["level"]] = row
    if not found:
        raise SurefootError(
            "None has been measured. Run: surefoot evaluate RUN --noise gaussian:0,0.05,0.1"
        )
    for (kind, units), curves in found.items():
        series = [
            measured(name, sorted(rows), [rows[level] for level in sorted(rows)])
            for name, rows in curves.items()
        ]
        level = "noise level" + ", in each coordinate's spread" * (units == "spread")
        note = "Bands are 95% intervals."
        yield Figure(f"Return under {kind} noise", "lines", level, "mean return", series, note=note)


def calibration(source: Source) -> Iterator[Figure]:
    """Stated risk against how often failure followed."""
    bins = (source.run.manifest.results.get("risk") or {}).get("reliability")
    if not bins:
        raise SurefootError(why_no_risk(source.run))
    stated, observed, counts = (
        [b[key] for b in bins] for key in ("predicted", "observed", "count")
    )
    intervals = [rate_interval(round(b["observed"] * b["count"]), b["count"]) for b in bins]
    low, high = map(list, zip(*intervals, strict=True))
    series = [Series("observed", stated, observed, low, high), Series("perfect", [0, 1], [0, 1])]
    note = (
        f"One decision from each of the {sum(counts):,} episodes that calibrated it, with 95% "
        "intervals. Fresh episodes may fit less well."
    )
    yield Figure(
        "Calibration of risk", "lines", "stated risk", "share that failed", series, note=note
    )


def logged_failure(source: Source) -> Iterator[Figure]:
    """Risk along the longest failing episode among the log's last few."""
    log = source.log
    if not log.failed.any():
        raise SurefootError("No episode fails in the part of the log that was read.")
    openings = np.union1d([0], np.flatnonzero(log.origin))
    lasts = np.flatnonzero(log.failed)[-10:]
    firsts = openings[np.searchsorted(openings, lasts, "right") - 1]
    first, last = max(zip(firsts, lasts, strict=True), key=lambda rows: rows[1] - rows[0])
    note = "A late training episode. The learner acted in it, not the delivered policy."
    yield risk_trail(source.run, log.obs[first : last + 1][-TRAIL:], note)


def risk_trail(run: Run, obs: Array, note: str) -> Figure:
    """The stated risk at flat observations, the last of which was followed by a failure."""
    if (risk_model := read_risk_model(run)) is None:
        raise SurefootError(why_no_risk(run))
    risk = risk_model(obs, stored_policy(run)(obs).action)
    series = Series("", list(range(-len(obs), 0)), risk.tolist())
    labels = "steps from the failure", f"risk of failing within {risk_model.horizon} steps"
    return Figure("Risk along a failing episode", "lines", *labels, [series], note=note)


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
    learner = make_learner(settings, manifest.spaces)
    # The learner's arrays come first in the memory of either driver.
    like = {"memory": learner.init(stream(0, "outline"))}
    state = run.read_resume(manifest.resume, like)["memory"]
    actor = run.read_model(manifest.latest) if manifest.latest else run.actor(-1)
    return learner.agent(state, actor.normaliser)
