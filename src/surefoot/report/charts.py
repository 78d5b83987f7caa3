"""A figure as inline SVG. Leather draws the axes, lines and dots; ElementTree escapes the text."""

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import leather
from markupsafe import Markup

from surefoot.report.colours import Ramp, drawable, series_colour, series_dashes
from surefoot.report.schema import Figure, Series

_WIDTH, _HEIGHT = 560, 340
_TOP, _RIGHT, _BOTTOM = 10, 26, 58
_MOST_POINTS = 2000  # of one series
_LONGEST_LABEL = 26


class Chart(NamedTuple):
    """A drawing, and the keys that the page shows beside it."""

    svg: Markup
    legend: list[tuple[str, str]]  # name and colour
    ramp: Ramp | None


class _Point(NamedTuple):
    x: Any
    y: Any
    low: Any
    high: Any
    shade: Any


class _Linear(leather.Linear):
    def project(self, value: Any, range_min: float, range_max: float) -> float:
        """To a tenth of a pixel, where Leather would write 28 digits."""
        return round(float(super().project(value, range_min, range_max)), 1)


class _Canvas:
    """An SVG with both axes drawn, in which data is placed by its value."""

    def __init__(self, x: Any, y: Any, x_label: str, y_label: str, height: int = _HEIGHT) -> None:
        across, up = (leather.Axis(None, _tick, label or None) for label in (x_label, y_label))
        left = up.estimate_label_margin(y, "left") - 4
        self.svg = Element("svg", viewBox=f"0 0 {_WIDTH} {height}", role="img")
        self.plot = SubElement(self.svg, "g", transform=f"translate({left} {_TOP})")
        self.frame = _WIDTH - left - _RIGHT, height - _TOP - _BOTTOM, x, y
        self.plot.append(across.to_svg(*self.frame[:2], x, "bottom"))
        self.plot.append(axis := up.to_svg(*self.frame[:2], y, "left"))
        for title in axis.findall("text"):  # a long one shrinks to fit the height
            title.set("font-size", f"{min(14, 1.8 * self.frame[1] / len(y_label)):.1f}")

    def at(self, x: Any, y: Any) -> tuple[float, float]:
        width, height, across, up = self.frame
        return float(across.project(x, 0, width)), float(up.project(y, height, 0))

    def add(self, shape: Any, points: Sequence[_Point]) -> None:
        self.plot.append(shape.to_svg(*self.frame, leather.Series(points), None))

    def polygon(self, corners: Sequence[tuple[float, float]], kind: str, fill: str) -> None:
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
        SubElement(self.plot, "polygon", {"class": kind}, points=points, fill=fill)

    def box(self, one: tuple[float, float], other: tuple[float, float], *style: str) -> None:
        self.polygon([one, (one[0], other[1]), other, (other[0], one[1])], *style)


def draw(figure: Figure) -> Chart | None:
    """Lines, a scatter or bars. None if the figure holds no point that can be drawn."""
    named = figure.kind == "bars" or any(isinstance(x, str) for s in figure.series for x in s.x)
    points = [list(_points(series, named)) for series in figure.series]
    shown = [point for series in points for point in series if point.y is not None]
    if not shown:
        return None
    values = [v for point in shown for v in (point.y, point.low, point.high) if v is not None]
    places = [point.x for point in shown]
    if figure.extent and all(map(drawable, figure.extent)) and not named:
        places, values = places + list(figure.extent[:2]), values + list(figure.extent[2:])
    else:
        figure = Figure(figure.title, figure.kind, figure.x_label, figure.y_label, figure.series)
    ramp = Ramp.over([p.shade for p in shown] + [value for row in figure.cells for value in row])
    if figure.kind == "bars":
        canvas = _bars(figure, points, list(dict.fromkeys(places)), _scale([0, *values]))
    else:
        across = leather.Ordinal(list(dict.fromkeys(places))) if named else _scale(places)
        canvas = _Canvas(across, _scale(values), figure.x_label, figure.y_label)
        if figure.extent and ramp:
            _backdrop(canvas, figure, ramp)
        for index, series in enumerate(points):
            if any(point.y is not None for point in series):
                (_line if figure.kind == "lines" else _dots)(canvas, series, index, ramp)
    canvas.svg.set("aria-label", figure.title)
    legend = [
        (series.name, series_colour(index))
        for index, series in enumerate(figure.series)
        if series.name and series.x and series.shade is None
    ]
    return Chart(Markup(tostring(canvas.svg, "unicode")), legend, ramp)


def _points(series: Series, named: bool) -> Iterator[_Point]:
    absent = [None] * len(series.x)
    columns = (
        series.x,
        series.y,
        series.low or absent,
        series.high or absent,
        series.shade or absent,
    )
    stride = math.ceil(len(series.x) / _MOST_POINTS) or 1
    for x, *numbers in list(zip(*columns, strict=True))[::stride]:
        y, low, high, shade = (value if drawable(value) else None for value in numbers)
        if named or drawable(x):
            interval = (None, None) if None in (y, low, high) else (low, high)
            yield _Point(str(x) if named else x, y, *interval, shade)


def _scale(values: Sequence[float]) -> _Linear:
    low, high = min(values), max(values)
    if high - low <= 1e-5 * abs(high):
        return _Linear(*sorted((0.0, 1.1 * high or 1.0)))
    # As a binary number 0.2 lies just past the tick at 0.2, and would earn another.
    return _Linear(Decimal(f"{low:.7g}"), Decimal(f"{high:.7g}"))


def _tick(value: Any, *_: int) -> str:
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_LABEL else value[: _LONGEST_LABEL - 1] + "…"
    return f"{float(value) + 0:,.8g}"


def _line(canvas: _Canvas, points: list[_Point], index: int, _: Ramp | None) -> None:
    colour, banded = series_colour(index), [point for point in points if point.low is not None]
    if len(banded) > 1:
        lower = [canvas.at(point.x, point.low) for point in banded]
        upper = [canvas.at(point.x, point.high) for point in reversed(banded)]
        canvas.polygon(lower + upper, "band", colour)
    else:
        _whiskers(canvas, banded, colour)
    canvas.add(leather.Line(colour, 2, series_dashes(index)), points)
    if sum(point.y is not None for point in points) <= 40:
        canvas.add(leather.Dots(colour, 3), points)


def _dots(canvas: _Canvas, points: list[_Point], index: int, ramp: Ramp | None) -> None:
    def colour(datum: Any) -> str:
        shade = datum.row.shade
        return series_colour(index) if shade is None or ramp is None else ramp.colour(shade)

    _whiskers(canvas, points, series_colour(index))
    canvas.add(leather.Dots(colour, 3 if len(points) > 50 else 4), points)


def _whiskers(canvas: _Canvas, points: list[_Point], colour: str) -> None:
    for point in points:
        if point.low is not None:
            (x, low), (_, high) = canvas.at(point.x, point.low), canvas.at(point.x, point.high)
            canvas.box((x - 0.7, low), (x + 0.7, high), "whisker", colour)


def _bars(figure: Figure, points: list[list[_Point]], names: list[str], scale: _Linear) -> _Canvas:
    """Bars lie on their sides, so that long names stay readable."""
    thickness = 20 if len(points) == 1 else 12
    height = _TOP + _BOTTOM + len(names) * (thickness * len(points) + 12)
    canvas = _Canvas(scale, leather.Ordinal(names[::-1]), figure.y_label, figure.x_label, height)
    for index, series in enumerate(points):
        for point in (point for point in series if point.y is not None):
            (zero, middle), (end, _) = canvas.at(0, point.x), canvas.at(point.y, point.x)
            top = middle + thickness * (index - len(points) / 2)
            canvas.box((zero, top), (end, top + thickness - 1), "bar", series_colour(index))
            if point.low is not None:
                (low, _), (high, _) = canvas.at(point.low, point.x), canvas.at(point.high, point.x)
                centre = top + thickness / 2
                canvas.box((low, centre - 1.2), (high, centre + 0.2), "whisker", "#111")
    return canvas


def _backdrop(canvas: _Canvas, figure: Figure, ramp: Ramp) -> None:
    assert figure.extent is not None
    left, right, bottom, top = figure.extent
    for i, row in enumerate(figure.cells):
        width, height = (right - left) / max(len(row), 1), (top - bottom) / len(figure.cells)
        for j, value in enumerate(row):
            if drawable(value):
                corners = (
                    canvas.at(left + (j + k) * width, top - (i + k) * height) for k in (0, 1)
                )
                canvas.box(*corners, "map", ramp.colour(value))  # type: ignore[arg-type]
