"""Tables and figures as plain data: what a sweep stores, and what a page is drawn from."""

from pathlib import Path
from typing import Annotated, Literal, TypedDict

import msgspec
from msgspec import Meta, Struct

from surefoot.core.errors import BadFile

RESULTS = "results.json"
MAX_BYTES = 16 << 20

Cell = str | bool | int | float | None
Numbers = list[float | None]  # None, which is how JSON stores NaN, leaves a gap


class Table(Struct, omit_defaults=True):
    """Rows of text and numbers."""

    title: str
    columns: list[str]
    rows: list[list[Cell]]
    note: str = ""
    command: str = ""  # that the note leads up to


class Series(Struct, omit_defaults=True):
    """Points, perhaps with an interval or a `shade` for each. Text in `x` names categories."""

    name: str
    x: list[str | int | float | None]
    y: Numbers
    low: Numbers | None = None
    high: Numbers | None = None
    shade: Numbers | None = None

    def __post_init__(self) -> None:
        columns = (self.y, self.low, self.high, self.shade)
        if any(column is not None and len(column) != len(self.x) for column in columns):
            raise ValueError(f"the lists of series {self.name!r} differ in length")


class Figure(Struct, omit_defaults=True):
    """A chart of `series`, or a grid of `cells`, top row first.

    Under a scatter, `cells` are a map of numbers that covers `extent`: (left, right, bottom, top).
    """

    title: str
    kind: Literal["lines", "scatter", "bars", "grid"]
    x_label: str = ""
    y_label: str = ""
    series: Annotated[list[Series], Meta(max_length=200)] = []
    cells: list[list[Cell]] = []
    extent: tuple[float, float, float, float] | None = None
    shade_label: str = ""
    note: str = ""


class Failed(TypedDict):
    """A run of a sweep that raised."""

    name: str
    error: str


class Results(Struct, kw_only=True):
    """The content of a sweep's `results.json`."""

    format: Literal[1] = 1
    title: str
    tables: list[Table] = []
    figures: Annotated[list[Figure], Meta(max_length=1000)] = []
    failed: list[Failed] = []
    notes: list[str] = []


def read_results(folder: Path) -> Results:
    """A sweep's results, checked against the schema."""
    path = folder / RESULTS
    if path.stat().st_size > MAX_BYTES:
        raise BadFile(f"{path} is past the limit of {MAX_BYTES >> 20} MB. Split the sweep.")
    try:
        return msgspec.json.decode(path.read_bytes(), type=Results)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadFile(f"{path} is damaged: {error}. Run the sweep again to rebuild it.") from error
