"""Numbers as people read them."""

from collections.abc import Mapping, Sequence
from typing import Any

from surefoot.report.schema import Cell

MEASURES = ["Mean return (95%)", "Failures (95%)"]


def number(value: float) -> str:
    """A return, with as many digits as are worth reading."""
    return f"{value:,.1f}".removesuffix(".0") if 10 <= abs(value) < 1e12 else f"{value:.3g}"


def estimate(value: float | None, interval: Sequence[float] | None, rate: bool = False) -> str:
    """A mean or a rate with its interval."""
    if value is None:
        return "no failure rule"
    shown = "{:.0%}".format if rate else number
    return shown(value) + (f" ({shown(interval[0])} to {shown(interval[1])})" if interval else "")


def measures(summary: Mapping[str, Any]) -> list[str]:
    """The `MEASURES` of some episodes."""
    return [
        estimate(summary["mean_return"], summary["return_interval"]),
        estimate(summary["failure_rate"], summary["failure_interval"], rate=True),
    ]


def cell(value: Cell) -> str:
    """One entry of a table."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return number(value) if isinstance(value, float) else value or ""
