"""The page's colours. Both sets stay apart under the common kinds of colour blindness."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# Okabe and Ito's palette, without its yellow
_SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_DASHES = ("none", "7 4", "2 3")
_RAMP = np.array([(253, 231, 150), (110, 200, 150), (40, 140, 170), (40, 60, 130)])


def series_colour(index: int) -> str:
    """The colour of a series or a category."""
    return _SERIES[index % len(_SERIES)]


def series_dashes(index: int) -> str:
    """The dash pattern that tells lines apart once the colours repeat."""
    return _DASHES[index // len(_SERIES) % len(_DASHES)]


class Ramp(NamedTuple):
    """Light to dark, over a range of numbers."""

    low: float
    high: float

    @staticmethod
    def over(values: Iterable[object]) -> "Ramp | None":
        """The ramp that spans the numbers among `values`, if there are any."""
        numbers = [value for value in values if drawable(value)]
        return Ramp(min(numbers), max(numbers)) if numbers else None  # type: ignore[type-var, arg-type]

    def position(self, value: float) -> float:
        """Where a value lies, from 0 to 1."""
        return (value - self.low) / (self.high - self.low or 1)

    def colour(self, value: float) -> str:
        """The value's colour."""
        return _SHADES[round(self.position(value) * (len(_SHADES) - 1))]


def drawable(value: object) -> bool:
    """Whether a value is a number that an axis can hold. NaN and infinity are not."""
    return isinstance(value, int | float) and abs(value) < 1e20


def _shades(count: int) -> list[str]:
    places = np.linspace(0, len(_RAMP) - 1, count)
    channels = [np.interp(places, range(len(_RAMP)), channel).astype(int) for channel in _RAMP.T]
    return [f"#{r:02x}{g:02x}{b:02x}" for r, g, b in zip(*channels, strict=True)]


_SHADES = _shades(64)
GRADIENT = f"linear-gradient(to right, {', '.join(_SHADES[::9])})"
