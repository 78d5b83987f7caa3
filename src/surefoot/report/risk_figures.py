"""Figures of the delivered policy's probability of failure."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError
from surefoot.core.spaces import Spaces
from surefoot.deploy.policy import load
from surefoot.report.schema import Figure, Series
from surefoot.report.stored_figures import Source
from surefoot.runs.run import Run

TRAIL = 100  # steps shown before a failure


def calibration(source: Source) -> Iterator[Figure]:
    """Stated risk against how often failure followed."""
    risk = source.run.manifest.results.get("risk") or {}
    bins = [row for row in risk.get("reliability") or [] if row["count"]]
    if not bins:
        raise SurefootError(_uncalibrated(source.run))
    stated, observed = ([row[name] for row in bins] for name in ("predicted", "observed"))
    top = max(stated + observed)
    counts = ", ".join(f"{row['count']:,}" for row in bins)
    yield Figure(
        "Calibration of risk",
        "lines",
        "stated risk",
        "share that failed",
        [Series("observed", stated, observed), Series("perfect", [0, top], [0, top])],
        note=f"States in each point, from the left: {counts}.",
    )


def logged_failure(source: Source) -> Iterator[Figure]:
    """Risk along the log's last failing episode."""
    log = source.log
    if not log.failed.any():
        raise SurefootError("No episode fails in the part of the log that was read.")
    last = np.flatnonzero(log.failed)[-1]
    first = max(np.flatnonzero(log.origin[: last + 1]).max(initial=0), last + 1 - TRAIL)
    note = "A late training episode. The learner acted in it, not the delivered policy."
    yield risk_trail(source.run, log.obs[first : last + 1], note)


def risk_trail(run: Run, obs: Array, note: str) -> Figure:
    """The stated risk at flat observations, the last of which was followed by a failure."""
    risk = load(run).decide(as_observed(run.manifest.spaces, obs)).risk
    if risk is None:
        raise SurefootError(_uncalibrated(run))
    series = Series("", list(range(-len(obs), 0)), np.asarray(risk).tolist())
    labels = "steps from the failure", "stated risk"
    return Figure("Risk along a failing episode", "lines", *labels, [series], note=note)


def _uncalibrated(run: Run) -> str:
    reason = (run.manifest.results.get("risk") or {}).get("reason")
    return reason or "The run has no calibrated risk."


def as_observed(spaces: Spaces, obs: Array) -> Any:
    """Flat observations, in the form that `decide` takes."""
    root: dict[Any, Any] = {}
    edges = np.cumsum([part.size for part in spaces.observation])[:-1]
    for part, block in zip(spaces.observation, np.split(obs, edges, axis=1), strict=True):
        *path, key = None, *part.path
        holder = root
        for step in path:
            holder = holder.setdefault(step, {})
        holder[key] = (
            block.argmax(1) + part.start if part.categories else block.reshape(-1, *part.shape)
        )
    return root[None]
