"""Flat maps of states that have any number of coordinates."""

from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError
from surefoot.report.schema import Cell, Series

Axes = tuple[int, int] | None
_BINS = 6


class Plane(NamedTuple):
    """Two coordinates of a state or an observation. With only one, points spread by their order."""

    columns: tuple[int, ...]
    noun: str

    @staticmethod
    def choose(points: Array, labels: Array, axes: Axes, noun: str = "state") -> "Plane":
        """The user's coordinates, or else the two that say most about the labels."""
        width = points.shape[1]
        if axes is None:
            telling = [explained_variance(column, labels) for column in points.T]
            return Plane(tuple(sorted(np.argsort(np.negative(telling), kind="stable")[:2])), noun)
        if max(axes) >= width:
            raise SurefootError(f"`axes` names coordinate {max(axes)}, but the {noun} has {width}.")
        return Plane(axes, noun)

    @property
    def labels(self) -> tuple[str, str]:
        """The names of the two axes."""
        first, second, *_ = *(f"{self.noun}[{column}]" for column in self.columns), "order"
        return first, second

    def project(self, points: Array) -> Array:
        """(rows, 2)."""
        return np.column_stack([points[:, self.columns], np.arange(len(points))])[:, :2]

    def series(self, name: str, points: Array, shade: Array = None) -> Series:
        """The points, for a scatter."""
        x, y = self.project(points).T.tolist()
        return Series(name, x, y, shade=None if shade is None else shade.tolist())


def explained_variance(column: Array, labels: Array) -> float:
    """The variance of the labels' means over a coordinate's quantiles. -1 for a constant one."""
    if not np.ptp(column):
        return -1.0
    bins = np.searchsorted(np.quantile(column, np.arange(1, _BINS) / _BINS), column)
    sums, counts = np.bincount(bins, labels - np.mean(labels)), np.bincount(bins)
    return float(np.sum(sums**2 / np.maximum(counts, 1)) / len(column))


def binned_means(
    places: Array, values: Array, side: int
) -> tuple[list[list[Cell]], tuple[float, float, float, float]]:
    """A figure's `cells` and `extent`: the mean value in each square of a grid over (rows, 2)."""
    counts, (x, y) = np.histogramdd(places, side)
    sums, _ = np.histogramdd(places, side, weights=values)
    means = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
    return means.T[::-1].tolist(), (float(x[0]), float(x[-1]), float(y[0]), float(y[-1]))
