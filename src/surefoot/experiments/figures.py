"""A sweep's figures, as plain data that the report draws."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from surefoot.experiments.statistics import estimate, interquartile_mean
from surefoot.experiments.summary import Sample

Figure = dict[str, Any]
Curves = Sequence[dict[str, list[float]]]


def figures(env: str, samples: Sequence[Sample]) -> Iterator[Figure]:
    """Every figure for which one environment's samples have the data."""
    returns = "IQM return over seeds (95%)"
    curves = {sample.method: sample.values("curve") for sample in samples}
    yield from _lines(f"{env}: learning curves", "Training steps", returns, curves)
    for kind in sorted({kind for sample in samples for kind in sample.noise_kinds}):
        curves = {s.method: [n[kind] for n in s.values("noise") if kind in n] for s in samples}
        unit = "Chance of replacement" if kind == "l0" else "Level, in spreads"
        yield from _lines(f"{env}: {kind} noise", unit, returns, curves)
    yield from _subsets(env, [sample for sample in samples if any(sample.values("subsets"))])
    for sample in samples:
        if sample.values("failure_map"):
            seed = min(sample.outcomes)
            title = f"{env}, {sample.method}, seed {seed}: cells from which it fails (x)"
            yield _figure(title, "grid", "x", "y", cells=sample.outcomes[seed]["failure_map"])


def _subsets(env: str, samples: Sequence[Sample]) -> Iterator[Figure]:
    if not samples:
        return
    points, counts = [], {}
    for sample in samples:
        every = [subset for subsets in sample.values("subsets") for subset in subsets]
        x, y = ([subset[key] for subset in every] for key in ("diversity", "return"))
        points.append({"name": sample.method, "x": x, "y": y})
        counts[sample.method] = [
            {
                "x": list(range(1, len(subsets) + 1)),
                "y": np.cumsum([s["return"] >= sample.measure.threshold for s in subsets]).tolist(),
            }
            for subsets in sample.values("subsets")
        ]
    yield _figure(f"{env}: subsets", "scatter", "Diversity", "Validation return", series=points)
    labels = "Subsets validated, M", "Subsets that solve the task (IQM over seeds)"
    yield from _lines(f"{env}: good subsets among the first M", *labels, counts)


def _lines(title: str, x_label: str, y_label: str, named: Mapping[str, Curves]) -> Iterator[Figure]:
    if series := [_band(name, curves) for name, curves in named.items() if curves]:
        yield _figure(title, "lines", x_label, y_label, series=series)


def _band(name: str, curves: Curves) -> dict[str, Any]:
    columns = zip(*(curve["y"] for curve in curves), strict=False)
    estimates = [estimate(interquartile_mean, column) for column in columns]
    y, low, high = ([point[part] for point in estimates] for part in range(3))
    band = {"low": low, "high": high} if len(curves) > 1 else {}
    return {"name": name, "x": curves[0]["x"][: len(y)], "y": y} | band


def _figure(title: str, kind: str, x_label: str, y_label: str, **data: Any) -> Figure:
    return {"title": title, "kind": kind, "x_label": x_label, "y_label": y_label} | data
