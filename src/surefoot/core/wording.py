"""Numbers as people read them."""

from collections.abc import Sequence


def number(value: float) -> str:
    """A return, with as many digits as are worth reading."""
    if not 10 <= abs(value) < 1e12:
        return f"{value:.3g}"
    return f"{value:,.{int(abs(value) < 1000)}f}".removesuffix(".0")


def percent(share: float) -> str:
    """A rate. A small one is never rounded to zero."""
    return f"{share:.0%}" if share >= 0.0995 else f"{100 * share:.2g}%"


def estimate(value: float | None, interval: Sequence[float] | None, rate: bool = False) -> str:
    """A mean or a rate with its interval."""
    if value is None:
        return "no failure rule"
    shown = percent if rate else number
    if not interval or interval[0] == interval[1]:
        return shown(value)
    return f"{shown(value)} ({shown(interval[0])} to {shown(interval[1])})"


def counted(count: float, noun: str) -> str:
    """So many of something."""
    return f"{round(count):,} {noun}" + "s" * (round(count) != 1)
