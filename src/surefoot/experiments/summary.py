"""From the outcomes of single trials to one row of numbers for each environment and method."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.statistics import (
    area,
    bootstrap,
    improvement,
    interquartile_mean,
    median,
    paired_difference,
    rank_correlation,
)
from surefoot.experiments.store import Outcome
from surefoot.experiments.trials import MeasureSettings

Row = dict[str, Any]
_RISK_SCORES = (
    "failures",
    "auroc",
    "calibration_error",
    "brier_ratio",
    "miss_rate",
    "missed",
    "false_alarms",
)


@dataclass(frozen=True)
class Sample:
    """What exists of one method on one environment."""

    env: str
    method: str
    measure: MeasureSettings
    planned: int
    outcomes: Mapping[int, Outcome]  # by seed
    failed: int

    def values(self, key: str) -> list[Any]:
        """One measurement, from the seeds that have it."""
        return [found[key] for found in self.outcomes.values() if found.get(key) is not None]

    def arrivals(self) -> list[float]:
        """Steps to the threshold: infinite for a seed that never arrived, or that failed."""
        if not self.measure.steps_to_threshold:
            return []
        reached = self.values("steps_to_threshold")
        return reached + [math.inf] * (len(self.outcomes) + self.failed - len(reached))

    def noise_curves(self, kind: str) -> list[dict[str, list[float]]]:
        """Each seed's return against the level of one kind of noise."""
        return [noise[kind] for noise in self.values("noise") if kind in noise]

    def noise_losses(self, kind: str) -> list[float]:
        """Each seed's return without noise, less its mean return over the levels."""
        return [curve["y"][0] - area(curve["x"], curve["y"]) for curve in self.noise_curves(kind)]

    @property
    def noise_kinds(self) -> list[str]:
        """The kinds that were measured."""
        return sorted({kind for noise in self.values("noise") for kind in noise})


def summarise(sample: Sample, baseline: Sample | None, time_baseline: Sample | None) -> Row:
    """A method's figures, and how they compare with its baselines'."""
    returns, threshold = sample.values("return"), sample.measure.threshold
    row = {
        "env": sample.env,
        "method": sample.method,
        "planned": sample.planned,
        "finished": len(returns),
        "failed": sample.failed,
        "threshold": threshold,
        "solved": None if threshold is None else sum(sample.values("solved")),
        **_estimated("iqm", interquartile_mean, returns),
        "median": _reduced(np.median, returns),
        "failure_rate": _reduced(np.mean, sample.values("failure_rate")),
        "steps": _reduced(np.mean, sample.values("steps")),
        "extra_steps": _reduced(np.mean, sample.values("extra_steps")),
        "seconds": _reduced(np.median, sample.values("seconds")),
    }
    row |= _details(sample) | _guardrails(sample.values("risk"))
    if arrivals := sample.arrivals():
        row["reached"] = len(sample.values("steps_to_threshold"))
        row |= _estimated("steps_to_threshold", median, arrivals)
    if time_baseline and time_baseline is not sample:
        usual = _reduced(np.median, time_baseline.values("seconds"))
        row |= {"time_baseline": time_baseline.method, "time_ratio": ratio(row["seconds"], usual)}
    if baseline and baseline is not sample:
        row |= _compared(sample, baseline)
    return row


def noise_rows(sample: Sample, baseline: Sample | None) -> Iterable[Row]:
    """For each kind of noise, the return lost to it."""
    for kind in sample.noise_kinds:
        curves, losses = sample.noise_curves(kind), sample.noise_losses(kind)
        usual = baseline.noise_losses(kind) if baseline and baseline is not sample else []
        yield {
            "env": sample.env,
            "method": sample.method,
            "kind": kind,
            "top_level": curves[0]["x"][-1],
            "clean": float(np.mean([curve["y"][0] for curve in curves])),
            **_estimated("loss", lambda values: values.mean(-1), losses),
            "loss_ratio": ratio(float(np.mean(losses)), _reduced(np.mean, usual)),
        }


def ratio(value: float | None, usual: float | None) -> float | None:
    """One figure over another, where that means something."""
    if value is None or usual is None or not 0 < usual < math.inf:
        return None
    return value / usual


def _details(sample: Sample) -> Row:
    """Means over seeds of the measurements that few sweeps ask for."""
    tried = [subsets for subsets in sample.values("subsets") if subsets]
    columns = {
        "failing_cells": [sum(r.count("x") for r in m) for m in sample.values("failure_map")],
        "subsets": [len(subsets) for subsets in tried],
        "solved_subsets": [sum(s["return"] >= sample.measure.threshold for s in t) for t in tried],
        "correlation": [
            rank_correlation([s["diversity"] for s in t], [s["return"] for s in t]) for t in tried
        ],
    }
    row: Row = {}
    for name, values in columns.items():
        if known := [value for value in values if value is not None]:
            row[name] = float(np.mean(known))
    return row


def _guardrails(risks: list[Outcome]) -> Row:
    """Each score's mean over seeds, between its least and its most."""
    risks = [r | {"brier_ratio": ratio(r.get("brier"), r.get("base_brier"))} for r in risks]
    row: Row = {"thresholds": sum("threshold" in risk for risk in risks)} if risks else {}
    for name in _RISK_SCORES:
        if values := [risk[name] for risk in risks if risk.get(name) is not None]:
            row[name] = float(np.mean(values))
            if min(values) < max(values):
                row |= {f"{name}_low": min(values), f"{name}_high": max(values)}
    return row


def _compared(sample: Sample, baseline: Sample) -> Row:
    row: Row = {"baseline": baseline.method}
    row |= _estimated(
        "improvement", improvement, sample.values("return"), baseline.values("return")
    )
    if shared := sorted(set(sample.outcomes) & set(baseline.outcomes)):
        sides = (
            np.array([s.outcomes[seed]["return"] for seed in shared]) for s in (sample, baseline)
        )
        paired = paired_difference(*sides)
        low, high = paired["interval"] or (None, None)
        row |= {"difference": paired["difference"], "difference_low": low, "difference_high": high}
        row["verdict"] = paired["verdict"]
    rates = (_reduced(np.mean, side.values("failure_rate")) for side in (sample, baseline))
    row["failure_ratio"] = ratio(*rates)
    row["sooner"] = ratio(*(_reduced(np.median, side.arrivals()) for side in (baseline, sample)))
    return row


def _estimated(name: str, statistic: Callable[..., Array], *samples: list[float]) -> Row:
    figures = bootstrap(statistic, *samples) if all(samples) else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), figures, strict=True))


def _reduced(reduce: Callable[..., Any], values: list[float]) -> float | None:
    return float(reduce(values)) if values else None
