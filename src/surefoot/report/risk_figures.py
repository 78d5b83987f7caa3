"""Figures of the delivered policy's probability of failure."""

from collections.abc import Iterator

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError
from surefoot.ensemble.delivery import stored_policy
from surefoot.ensemble.guard import read_guard, why_no_risk
from surefoot.evaluation.statistics import rate_interval
from surefoot.report.schema import Figure, Series
from surefoot.report.stored_figures import Source
from surefoot.runs.run import Run

TRAIL = 100  # steps shown before a failure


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
    if (guard := read_guard(run)) is None:
        raise SurefootError(why_no_risk(run))
    risk = guard(obs, stored_policy(run)(obs).action)
    series = Series("", list(range(-len(obs), 0)), risk.tolist())
    labels = "steps from the failure", f"risk of failing within {guard.horizon} steps"
    return Figure("Risk along a failing episode", "lines", *labels, [series], note=note)
