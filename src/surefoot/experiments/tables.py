"""A sweep's tables and figures, as plain data that the report and the terminal show."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from surefoot.core.statistics import bootstrap, interquartile_mean
from surefoot.experiments.summary import Row, Sample
from surefoot.report.schema import Figure, Series

Column = Callable[[Row], str | None]
Curves = Sequence[dict[str, list[float]]]


class TableData(TypedDict):
    """A table as `results.json` holds it."""

    title: str
    columns: list[str]
    rows: list[list[str | None]]


def _number(value: float) -> str:
    if math.isinf(value):
        return "never"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _figure(key: str, shown: Callable[[Any], str] = _number) -> Column:
    """A row's value, with its interval if it has one."""

    def cell(row: Row) -> str | None:
        if row.get(key) is None:
            return None
        low, high = row.get(f"{key}_low"), row.get(f"{key}_high")
        return shown(row[key]) + ("" if low is None else f" ({shown(low)} to {shown(high)})")

    return cell


def _count(key: str) -> Column:
    """Failed seeds are among those that tried."""

    def cell(row: Row) -> str | None:
        tried = row["finished"] + row["failed"]
        return f"{row[key]}/{tried}" if tried and row.get(key) is not None else None

    return cell


def _seeds(row: Row) -> str:
    some = "" if row["finished"] == row["planned"] else f" of {row['planned']}"
    return f"{row['finished']}{some}" + (f", {row['failed']} failed" if row["failed"] else "")


def _times(value: float) -> str:
    return "baseline never arrives" if math.isinf(value) else f"{value:.2f}×"


def _percent(value: float) -> str:
    return f"{100 * value:.3g}%"


_TABLES: dict[str, dict[str, dict[str, Column]]] = {
    "summary": {
        "return and steps": {
            "Seeds": _seeds,
            "Solved": _count("solved"),
            "IQM return (95%)": _figure("iqm"),
            "Median": _figure("median"),
            "Failures": _figure("failure_rate", _percent),
            "Steps": _figure("steps"),
            "Extra steps": _figure("extra_steps"),
        },
        "against {baseline}": {
            "Paired difference (95%)": _figure("difference"),
            "Verdict": _figure("verdict", str),
            "P(improvement) (95%)": _figure("improvement", "{:.2f}".format),
            "Failure ratio": _figure("failure_ratio", _times),
        },
        "time taken": {
            "Reached {threshold:g}": _count("reached"),
            "Median steps to it (95%)": _figure("steps_to_threshold"),
            "Sooner than {baseline}": _figure("sooner", _times),
            "Seconds": _figure("seconds"),
            "Over {time_baseline}": _figure("time_ratio", _times),
        },
        "the stated risk, as mean (least to most) over seeds": {
            "Failures scored": _figure("failures"),
            "AUROC": _figure("auroc"),
            "Calibration error": _figure("calibration_error"),
            "Brier over base rate's": _figure("brier_ratio"),
        },
        "escalation, as mean (least to most) over seeds": {
            "Threshold granted": _count("thresholds"),
            "Promised misses": _figure("miss_rate", _percent),
            "Missed": _figure("missed", _percent),
            "False alarms": _figure("false_alarms", _percent),
        },
        "validated subsets, as mean over seeds": {
            "Subsets": _figure("subsets"),
            "Solved subsets": _figure("solved_subsets"),
            "Diversity and return: rank correlation": _figure("correlation"),
        },
        "cells from which it fails, as mean over seeds": {"Cells": _figure("failing_cells")},
    },
    "noise": {
        "return lost to noise": {
            "Noise": _figure("kind", str),
            "Top level": _figure("top_level"),
            "Without noise": _figure("clean"),
            "Mean loss (95%)": _figure("loss"),
            "Loss over the baseline's": _figure("loss_ratio", _times),
        },
    },
}


def tables(rows: Mapping[str, Sequence[Row]]) -> list[TableData]:
    """For each environment, every table that has something to show."""
    envs = dict.fromkeys(row["env"] for row in rows["summary"])
    made = (
        _table(f"{env}: ", title, columns, [row for row in rows[source] if row["env"] == env])
        for env in envs
        for source, layouts in _TABLES.items()
        for title, columns in layouts.items()
    )
    return [table for table in made if table["rows"]]


def _table(
    prefix: str, title: str, columns: Mapping[str, Column], rows: Iterable[Row]
) -> TableData:
    rows = [row for row in rows if any(cell(row) for cell in columns.values())]
    used = {name: cell for name, cell in columns.items() if any(map(cell, rows))}
    facts = {key: value for row in rows for key, value in row.items() if value is not None}
    return {
        "title": prefix + title.format_map(facts) if rows else "",
        "columns": ["Method", *(name.format_map(facts) for name in used)],
        "rows": [[row["method"], *(cell(row) for cell in used.values())] for row in rows],
    }


def figures(env: str, samples: Sequence[Sample]) -> Iterator[Figure]:
    """Every figure for which one environment's samples have the data."""
    returns = "IQM return over seeds (95%)"
    curves = {sample.method: sample.values("curve") for sample in samples}
    yield from _lines(f"{env}: learning curves", "Training steps", returns, curves)
    for kind in sorted({kind for sample in samples for kind in sample.noise_kinds}):
        curves = {sample.method: sample.noise_curves(kind) for sample in samples}
        unit = "Chance of replacement" if kind == "l0" else "Level, in spreads"
        yield from _lines(f"{env}: {kind} noise", unit, returns, curves)
    yield from _subsets(env, [sample for sample in samples if any(sample.values("subsets"))])
    for sample in samples:
        if sample.values("failure_map"):
            seed = min(sample.outcomes)
            title = f"{env}, {sample.method}, seed {seed}: cells from which it fails (x)"
            yield Figure(title, "grid", "x", "y", cells=sample.outcomes[seed]["failure_map"])


def _subsets(env: str, samples: Sequence[Sample]) -> Iterator[Figure]:
    if not samples:
        return
    points, counts = [], {}
    for sample in samples:
        every = [subset for subsets in sample.values("subsets") for subset in subsets]
        x, y = ([subset[key] for subset in every] for key in ("diversity", "return"))
        points.append(Series(sample.method, x, y))
        counts[sample.method] = [
            {
                "x": list(range(1, len(subsets) + 1)),
                "y": np.cumsum([s["return"] >= sample.measure.threshold for s in subsets]).tolist(),
            }
            for subsets in sample.values("subsets")
        ]
    yield Figure(f"{env}: subsets", "scatter", "Diversity", "Validation return", series=points)
    labels = "Subsets validated, M", "Subsets that solve the task (IQM over seeds)"
    yield from _lines(f"{env}: good subsets among the first M", *labels, counts)


def _lines(title: str, x_label: str, y_label: str, named: Mapping[str, Curves]) -> Iterator[Figure]:
    if series := [_band(name, curves) for name, curves in named.items() if curves]:
        yield Figure(title, "lines", x_label, y_label, series=series)


def _band(name: str, curves: Curves) -> Series:
    columns = zip(*(curve["y"] for curve in curves), strict=False)
    estimates = [bootstrap(interquartile_mean, column) for column in columns]
    y, low, high = ([point[part] for point in estimates] for part in range(3))
    x: list[Any] = curves[0]["x"][: len(y)]
    return Series(name, x, y, low, high) if len(curves) > 1 else Series(name, x, y)
