"""Sections as one HTML page with no scripts and no outside files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from surefoot.report import wording
from surefoot.report.privacy import shareable
from surefoot.report.schema import Failed, Figure, Table
from surefoot.runs.files import write_atomically
from surefoot.runs.ownership import is_foreign


class Picture(NamedTuple):
    """An image that the page holds within itself."""

    title: str
    source: Markup  # a `data:` address
    note: str


@dataclass(kw_only=True)
class Section:
    """All that the page says about one run or one sweep."""

    title: str
    subtitle: str = ""
    grade: str = "unknown"
    headline: str = ""
    findings: dict[str, str] = field(default_factory=dict)  # by label
    command: str = ""
    notes: list[str] = field(default_factory=list)
    failed: list[Failed] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    making: dict[str, str] = field(default_factory=dict)  # how a run's policy came about, by label
    pictures: list[Picture] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # why some figures are not shown
    details: list[Table] = field(default_factory=list)  # folded away


def is_replaceable(out: Path) -> bool:
    """Whether `out` is free, empty or one of our pages."""
    return not is_foreign(out) or (out.is_file() and not out.stat().st_size)


def write_page(sections: Sequence[Section], out: Path) -> None:
    """Replace `out` with the page."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("surefoot.report"),
        autoescape=True,
        finalize=lambda text: shareable(text) if type(text) is str else text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = wording.cell
    page = environment.get_template("page.html").render(sections=sections, draw=_draw)
    write_atomically(out, page.encode(errors="replace"))  # a path may hold bytes that are no text


def _draw(figure: Figure) -> object:
    from surefoot.report.charts import draw  # a page without figures need not wait for Matplotlib

    return draw(figure)
