"""A grid of numbers or labels as a coloured HTML table."""

import math
from typing import NamedTuple

from surefoot.report.colours import Ramp, drawable, series_colour
from surefoot.report.schema import Cell, Figure
from surefoot.report.wording import cell

_LONGEST_SIDE = 50
_WIDEST_WITH_TEXT = 64  # characters across


class Square(NamedTuple):
    """One cell."""

    text: str
    colour: str
    dark: bool = False


class Grid(NamedTuple):
    """Rows and columns keep their indices, because a large grid is thinned."""

    columns: range
    rows: dict[int, list[Square]]
    legend: list[tuple[str, str]]
    ramp: Ramp | None
    shows_text: bool


def lay_out(figure: Figure) -> Grid | None:
    """Shade numbers along a ramp, and give each label a colour. None if there are no cells."""
    width = max(map(len, figure.cells), default=0)
    if not width:
        return None
    columns = range(0, width, math.ceil(width / _LONGEST_SIDE))
    indices = range(0, len(figure.cells), math.ceil(len(figure.cells) / _LONGEST_SIDE))
    kept = {index: figure.cells[index][:: columns.step] for index in indices}
    values = [value for row in kept.values() for value in row]
    labels = sorted({value for value in values if isinstance(value, str) and value.strip()})
    colours = {label: series_colour(index) + "70" for index, label in enumerate(labels)}
    ramp = Ramp.over(values)

    def square(value: Cell) -> Square:
        if isinstance(value, str):
            return Square(value, colours.get(value, "none"))
        if value is None or ramp is None or not drawable(value):
            return Square("", "none")
        return Square(cell(value), ramp.colour(value), ramp.position(value) > 0.55)

    rows = {index: [square(value) for value in row] for index, row in kept.items()}
    longest = max((len(square.text) for row in rows.values() for square in row), default=0)
    shows_text = (longest + 1) * len(columns) <= _WIDEST_WITH_TEXT
    return Grid(columns, rows, [] if shows_text else list(colours.items()), ramp, shows_text)
