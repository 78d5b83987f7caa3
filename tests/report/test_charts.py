"""Charts put marks at their values, and leave Matplotlib as they found it."""

import math
import re

import matplotlib.figure
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surefoot.report.charts import draw, plot
from surefoot.report.maps import Plane, binned_means
from surefoot.report.schema import Figure, Series


def drawn(kind, *series, **options):
    axes = matplotlib.figure.Figure().subplots()
    plot(axes, Figure("title", kind, "x", "y", list(series), **options))
    return axes


def test_lines_and_bands_lie_at_their_values():
    axes = drawn("lines", Series("", [0, 500, 2000], [-1, 4, 2], [-2, 3, 0], [0, 7, 3]))
    assert axes.lines[0].get_xydata().tolist() == [[0, -1], [500, 4], [2000, 2]]
    corners = set(map(tuple, axes.collections[0].get_paths()[0].vertices))
    assert corners == {(0, -2), (500, 3), (2000, 0), (0, 0), (500, 7), (2000, 3)}


def test_bars_run_from_zero_and_the_first_is_on_top():
    axes = drawn("bars", Series("", ["first", "second"], [30, -10]))
    assert [(bar.get_x(), bar.get_width()) for bar in axes.patches] == [(0, 30), (0, -10)]
    assert axes.patches[0].get_window_extent().y0 > axes.patches[1].get_window_extent().y1


def test_a_map_is_darkest_where_its_values_are_highest():
    places = np.random.default_rng(0).uniform([0, 10], [4, 14], (2000, 2))
    cells, extent = binned_means(places, places[:, 0] - places[:, 1], 4)
    axes = drawn("scatter", Series("", [9], [11]), cells=cells, extent=extent)
    (image,) = axes.images
    assert image.to_rgba(image.get_array()).sum(-1).argmin() == 15  # the bottom right
    assert (image.origin, image.get_extent()) == ("upper", pytest.approx([0, 4, 10, 14], abs=0.05))
    assert axes.get_xlim()[1] > 9


def test_the_users_style_neither_changes_a_chart_nor_is_changed():
    figure = Figure("", "lines", r"$\nonsense$ 温度", series=[Series("_a", [0, 1], [2, 3])])
    usual = draw(figure)
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        assert draw(figure) == usual
        assert matplotlib.rcParams["svg.fonttype"] == "path"
    assert f">{figure.x_label}</text>" in usual.svg
    assert usual.legend[0][0] == "_a"


def test_a_map_shows_the_coordinates_that_decide_the_label():
    states = np.random.default_rng(0).normal(size=(500, 9)) * np.logspace(-3, 5, 9)
    failed = (np.abs(states[:, 0]) > 1e-3) | (states[:, 5] > 100)
    assert Plane.choose(states, failed, None).labels == ("state[0]", "state[5]")


def test_a_grid_writes_its_cells_out_only_where_they_fit():
    small = drawn("grid", cells=[["x", 2.5], [None], ["", math.inf]])
    assert {t.get_position(): t.get_text() for t in small.texts} == {(0, 0): "x", (1, 0): "2.5"}
    large = draw(Figure("", "grid", cells=np.arange(200 * 200).reshape(200, 200).tolist()))
    assert len(large.svg) < 50_000


numbers = st.none() | st.floats() | st.sampled_from([0.0, 1000.0, 1000.0 + 1e-9, 1e-30])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.sampled_from(["lines", "scatter", "bars"]),
    st.lists(st.tuples(*[numbers] * 5), max_size=4),
)
def test_any_numbers_give_finite_marks(kind, points):
    columns = [[point[i] for point in points] for i in range(5)]
    if chart := draw(Figure("", kind, series=[Series("", *columns)])):
        assert not re.search(r"[ \"](nan|-?inf)\b", chart.svg)
    else:
        assert not any(None not in (x, y) and math.hypot(x, y) < 1e19 for x, y, *_ in points)
