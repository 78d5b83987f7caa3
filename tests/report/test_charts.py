"""Charts put marks where their own axes say that the values are."""

import math
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surefoot.report.charts import draw
from surefoot.report.grids import lay_out
from surefoot.report.maps import Plane, binned_means
from surefoot.report.schema import Figure, Series


def drawn(kind, *series, **options):
    return fromstring(draw(Figure("title", kind, "x", "y", list(series), **options)).svg)


def read_off(svg, side, pixels):
    """The values at some pixels, judged from the tick labels alone."""
    labels = svg.findall(f".//g[@class='axis {side}']/g/text")
    places = [float(label.get("x" if side == "bottom" else "y")) for label in labels]
    values = [float(label.text.replace(",", "")) for label in labels]
    return np.polyval(np.polyfit(places, values, 1), np.array(pixels, float))


def corners(svg, kind):
    shapes = svg.findall(f".//polygon[@class='{kind}']")
    return np.array(
        [[c.split(",") for c in shape.get("points").split()] for shape in shapes], float
    )


def test_dots_and_bands_lie_at_their_values():
    svg = drawn("lines", Series("", [0, 500, 2000], [-1, 4, 2], [-2, 3, 0], [0, 7, 3]))
    x, y = np.array([(dot.get("cx"), dot.get("cy")) for dot in svg.iter("circle")]).T
    assert read_off(svg, "bottom", x) == pytest.approx([0, 500, 2000], abs=1)
    assert read_off(svg, "left", y) == pytest.approx([-1, 4, 2], abs=0.01)
    (band,) = corners(svg, "band")
    assert read_off(svg, "left", band[:, 1]) == pytest.approx([-2, 3, 0, 3, 7, 0], abs=0.01)


def test_bars_run_from_zero_and_the_first_is_on_top():
    svg = drawn("bars", Series("", ["first", "second"], [30, -10]))
    first, second = corners(svg, "bar")
    assert read_off(svg, "bottom", first[[0, 2], 0]) == pytest.approx([0, 30], abs=0.02)
    assert read_off(svg, "bottom", second[[0, 2], 0]) == pytest.approx([0, -10], abs=0.02)
    assert first[:, 1].max() < second[:, 1].min()


def test_a_map_is_darkest_where_its_values_are_highest():
    places = np.random.default_rng(0).uniform([0, 10], [4, 14], (2000, 2))
    cells, extent = binned_means(places, places[:, 0] - places[:, 1], 4)
    svg = drawn("scatter", Series("", [1], [11]), cells=cells, extent=extent)
    darkest = np.argmin([int(s.get("fill")[3:5], 16) for s in svg.iter("polygon")])
    x, y = corners(svg, "map")[darkest].mean(0)
    assert read_off(svg, "bottom", [x]) == pytest.approx([3.5], abs=0.05)
    assert read_off(svg, "left", [y]) == pytest.approx([10.5], abs=0.05)


def test_a_map_shows_the_coordinates_that_decide_the_label():
    states = np.random.default_rng(0).normal(size=(500, 9)) * np.logspace(-3, 5, 9)
    failed = (np.abs(states[:, 0]) > 1e-3) | (states[:, 5] > 100)
    assert Plane.choose(states, failed, None).labels == ("state[0]", "state[5]")


def test_a_large_grid_is_thinned_and_keeps_its_indices():
    grid = lay_out(Figure("", "grid", cells=np.arange(200 * 200).reshape(200, 200).tolist()))
    assert len(grid.rows) <= 50
    assert grid.rows[8][1].text == f"{8 * 200 + grid.columns[1]:,}"


numbers = st.none() | st.floats() | st.sampled_from([0.0, 1000.0, 1000.0 + 1e-9, 1e-30])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(["lines", "scatter", "bars"]),
    st.lists(st.tuples(*[numbers] * 5), max_size=4),
)
def test_any_numbers_give_finite_marks_inside_the_picture(kind, points):
    columns = [[point[i] for point in points] for i in range(5)]
    if chart := draw(Figure("", kind, series=[Series("", *columns)])):
        for dot in fromstring(chart.svg).iter("circle"):
            assert -1 <= float(dot.get("cx")) <= 560
            assert -1 <= float(dot.get("cy")) <= 340
    else:
        assert not any(None not in (x, y) and math.hypot(x, y) < 1e19 for x, y, *_ in points)
