"""The entries of tables."""

from collections.abc import Mapping
from typing import Any

from surefoot.core.wording import estimate, number
from surefoot.report.schema import Cell

MEASURES = ["Mean return (95%)", "Failures (95%)"]


def measures(summary: Mapping[str, Any]) -> list[str]:
    """The `MEASURES` of some episodes."""
    return [
        estimate(summary["mean_return"], summary["return_interval"]),
        estimate(summary["failure_rate"], summary["failure_interval"], rate=True),
    ]


def conditions(failure: Mapping[str, Any]) -> str:
    """What a failure's episode ran under."""
    wide = ["a wide start"] * (failure["state"] is not None)
    return " and ".join([*failure["perturb"], *wide]) or "no perturbation"


def cell(value: Cell) -> str:
    """One entry of a table."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return number(value) if isinstance(value, float) else value or ""
