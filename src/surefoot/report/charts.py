"""A figure as inline SVG, drawn by Matplotlib."""

import io
import math
import threading
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib.figure
import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from surefoot.core.arrays import Array
from surefoot.report.privacy import shareable
from surefoot.report.schema import Cell, Figure, Series
from surefoot.report.wording import cell

# Okabe and Ito's palette without its yellow, which stays apart under colour blindness
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_DASHES = ("-", "--", ":")  # for when the colours repeat
_SHADES = "viridis_r"
_MAP_ALPHA = 0.6  # so that dots stand out from it
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "surefoot",
    "text.parse_math": False,
    "image.interpolation": "none",
    "image.aspect": "auto",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.w_pad": 0.1,  # the browser's font may be wider
    "figure.constrained_layout.h_pad": 0.08,
}
_STYLING = threading.Lock()  # Matplotlib keeps its style for the whole process
_MOST_POINTS = 2000  # of one series
_WIDEST_WITH_TEXT = 56  # characters across a grid

Legend = list[tuple[str, str]]  # names and colours, which the page shows so that they can wrap


class Chart(NamedTuple):
    """A drawing and its key."""

    svg: Markup
    legend: Legend


def draw(figure: Figure) -> Chart | None:
    """The figure's chart, whatever the user's own style. None if it holds nothing to draw."""
    with _STYLING, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        canvas, svg = matplotlib.figure.Figure((5.4, 3.4), layout="constrained"), io.StringIO()
        if (legend := plot(canvas.subplots(), figure)) is None:
            return None
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        canvas.savefig(svg, format="svg", metadata=unsigned)
    opening = Markup('<svg role="img" aria-label="{}"').format(shareable(figure.title))
    return Chart(opening + Markup(svg.getvalue().partition("<svg")[2]), legend)


def plot(axes: Axes, figure: Figure) -> Legend | None:
    """Put a figure on some axes."""
    # Bars lie on their sides, so that long names stay readable.
    x_label, y_label = (figure.x_label, figure.y_label)[:: -1 if figure.kind == "bars" else 1]
    axes.set_xlabel(_label(x_label, 60))
    axes.set_ylabel(_label(y_label, 60), size=min(10, 360 / max(len(y_label[:60]), 1)))
    axes.locator_params(nbins=6)
    shades = ScalarMappable(norm := Normalize(), _SHADES)
    shaded: list[Sequence[Cell]] = [*figure.cells, *(s.shade or [] for s in figure.series)]
    values = _numbers([value for row in shaded for value in row])
    if np.isfinite(values).any():
        shades.set_clim(np.nanmin(values), np.nanmax(values))
        label, alpha = _label(figure.shade_label, 36), _MAP_ALPHA if figure.extent else None
        axes.figure.colorbar(shades, ax=axes, label=label, alpha=alpha)
    return (_grid if figure.kind == "grid" else _series)(axes, figure, norm)


def _series(axes: Axes, figure: Figure, norm: Normalize) -> Legend | None:
    bars, count = figure.kind == "bars", len(figure.series)
    named = bars or any(isinstance(x, str) for series in figure.series for x in series.x)
    names = dict.fromkeys(str(x) for series in figure.series for x in series.x if named)
    places = {name: place for place, name in enumerate(names)}
    legend, drawn = [], False
    for index, series in enumerate(figure.series):
        (x, y, low, high, shade), colour = _columns(series, places), _colour(index)
        drawn |= bool(np.isfinite(x + y).any())
        if bars:
            x += 0.8 * ((index + 0.5) / count - 0.5)
            axes.barh(x, np.nan_to_num(y), 0.8 / count, color=colour)
            axes.hlines(x, low, high, "black")
        elif figure.kind == "lines" and np.isfinite(low + high).sum() > 1:
            axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
        elif series.low:
            axes.vlines(x, low, high, colour)
        if figure.kind == "lines":
            dashes = _DASHES[index // len(_COLOURS) % len(_DASHES)]
            axes.plot(x, y, dashes, color=colour, marker="." if len(x) <= 40 else "")
        elif not bars:
            shaded = np.isfinite(shade)
            axes.plot(x[~shaded], y[~shaded], "o", color=colour, ms=4.5, mec="white", mew=0.4)
            axes.scatter(x[shaded], y[shaded], 14, shade[shaded], cmap=_SHADES, norm=norm)
        if series.name and series.x and series.shade is None:
            legend.append((series.name, colour))
    if named:
        (axes.set_yticks if bars else axes.set_xticks)(range(len(names)), [*map(_label, names)])
    elif figure.extent and any(figure.cells) and np.isfinite(_numbers(figure.extent)).all():
        axes.imshow(_matrix(figure.cells), _SHADES, norm, extent=figure.extent, alpha=_MAP_ALPHA)
        axes.use_sticky_edges = False
        axes.autoscale()  # starts may lie beyond the map
    if bars:
        axes.invert_yaxis()
        axes.figure.set(figheight=min(1.2 + 0.2 * len(names) * (count + 0.5), 50))
    return legend if drawn else None


def _grid(axes: Axes, figure: Figure, norm: Normalize) -> Legend | None:
    """Numbers are shaded, and each label has a colour. Both are written out where they fit."""
    if not any(figure.cells):
        return None
    cells = {(x, y): v for y, row in enumerate(figure.cells) for x, v in enumerate(row)}
    labels = sorted({value for value in cells.values() if isinstance(value, str) and value.strip()})
    codes = {label: index % len(_COLOURS) for index, label in enumerate(labels)}
    axes.imshow(numbers := _matrix(figure.cells), cmap=_SHADES, norm=norm)
    if labels:
        coded = _matrix([[codes.get(str(value)) for value in row] for row in figure.cells])
        axes.imshow(coded, ListedColormap(_COLOURS), vmin=0, vmax=len(_COLOURS), alpha=0.45)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    texts = {at: cell(v) for at, v in cells.items() if v in codes or np.isfinite(numbers.T[at])}
    longest = max(map(len, texts.values()), default=0)
    if (longest + 1) * numbers.shape[1] > _WIDEST_WITH_TEXT or len(numbers) > 24:
        return [(label, _colour(code) + "73") for label, code in codes.items()]
    for (x, y), text in texts.items():
        ink = "white" if np.isfinite(numbers[y, x]) and norm(numbers[y, x]) > 0.5 else "black"
        axes.text(x, y, _label(text, _WIDEST_WITH_TEXT), ha="center", va="center", size=8, c=ink)
    return []


def _columns(series: Series, places: dict[str, int]) -> Array:
    """x, y, low, high and shade, thinned. Named categories lie at their `places`."""
    x = [places[str(name)] for name in series.x] if places else series.x
    table = _matrix([x, series.y, series.low or [], series.high or [], series.shade or []])
    return table[:, :: math.ceil(len(x) / _MOST_POINTS) or 1]


def _matrix(rows: Sequence[Sequence[Cell]]) -> Array:
    width = max(map(len, rows))
    return np.array([_numbers([*row, *[None] * (width - len(row))]) for row in rows])


def _numbers(values: Sequence[Cell]) -> Array:
    """NaN, which leaves a gap, stands for whatever an axis cannot hold."""
    kept = [v if isinstance(v, int | float) and abs(v) < 1e20 else np.nan for v in values]
    return np.array(kept, float)


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _label(text: str, longest: int = 26) -> str:
    text = " ".join(shareable(text).encode(errors="replace").decode().split())
    return text if len(text) <= longest else text[: longest - 1] + "…"
