"""The cells of a CSV file, as spreadsheets save it. The `csv` module splits them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile
from surefoot.training.logged.columns import REWARD, key

MAX_BYTES = 4 << 30
_HEAD_BYTES, _HEAD_ROWS = 2 << 20, 100  # in which the header is looked for
_BLOCK_CELLS = 20_000  # held as text at once
_GROUPED = re.compile(r"\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*")  # 1,234 and 1.234 mean either
_SPACED = re.compile(r"[-+−]?\d{1,3}([.,\s'’]\d{3})+([.,]\d*)?")
_WORDS = {
    **dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "vero", "waar"), 1.0),
    **dict.fromkeys(("false", "no", "falsch", "faux", "falso", "onwaar"), 0.0),
}

Kind = Literal["number", "flag", "clock", "label"]


class Sheet:
    """A CSV file whose header has been found. Rows are numbered as a spreadsheet shows them."""

    def __init__(self, path: Path, most_rows: int) -> None:
        self.path, self._most_rows = path, most_rows
        if path.stat().st_size > MAX_BYTES:
            raise BadFile(f"{path} is past the limit of {MAX_BYTES >> 30} GB. Pass a part of it.")
        with path.open("rb") as file:
            start = file.read(_HEAD_BYTES)
        self._encoding = json.detect_encoding(start)  # UTF-8, -16 or -32, with a mark or without
        head = start.decode(self._encoding, "replace")
        if not head.strip():
            raise BadFile(f"{path} is empty. Export it again.")
        headers = [found for delimiter in ",;\t|" for found in _headers(head, delimiter)]
        if "\0" in head and (not headers or "\0" in head[:16]):
            raise BadFile(
                f"{path} is no text file. Save a workbook, such as an .xlsx, or any other table "
                "as 'CSV UTF-8'."
            )
        if not headers:
            raise BadFile(
                f"{path} has no column named `reward` in its first {_HEAD_ROWS} rows. It needs a "
                "row of names, such as obs_0, obs_1, action, reward, terminated, truncated, with "
                "commas, semicolons or tabs between them."
            )
        self.header, self._above, self._delimiter = max(
            headers, key=lambda found: sum(map(bool, found[0]))
        )
        self._hidden = bool(re.match(r'"?sep=', head, re.I))  # Excel does not show this line
        self._marks: dict[str, str] = {}  # the first cell with a point, and with a comma
        self._decimal = False  # some mark cannot be a thousands separator
        self._labels: dict[str, int] = {}

    def place(self, row: int, column: int) -> str:
        """A cell, for a message."""
        return f"{self.path}, row {row}, column `{self.header[column]}`"

    def read(self, kinds: Mapping[int, Kind]) -> tuple[Array, dict[int, Array]]:
        """The rows' numbers, and the wanted columns as float64. An empty cell is NaN."""
        numbers = np.empty(self._count_lines(), np.int32)
        columns, count = {column: np.empty(len(numbers)) for column in kinds}, 0
        rows = self._rows()
        while block := list(islice(rows, _BLOCK_CELLS // len(self.header) + 1)):
            at, records = zip(*block, strict=True)
            cells, span = list(zip(*records, strict=True)), slice(count, count := count + len(at))
            numbers[span] = at
            for column, kind in kinds.items():
                columns[column][span] = self._values(cells[column], at, column, kind)
        self._check_marks()
        return numbers[:count], {column: values[:count] for column, values in columns.items()}

    def _count_lines(self) -> int:
        lines = 1
        with self.path.open(encoding=self._encoding, errors="replace") as file:
            for text in iter(partial(file.read, 1 << 20), ""):
                if (lines := lines + text.count("\n")) > self._most_rows + self._above + 1:
                    raise BadFile(
                        f"{self.path} is past the limit of {self._most_rows:,} rows for this "
                        "task. Pass a part of it."
                    )
        return lines

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """The rows below the header that hold anything, each as wide as the header."""
        size, number = len(self.header), self._above - self._hidden
        # Numbers read alike in any encoding but UTF-16 and -32, so other text may stay unread.
        with self.path.open(encoding=self._encoding, errors="replace", newline="") as file:
            reader = partial(csv.reader, file, delimiter=self._delimiter, skipinitialspace=True)
            list(islice(reader(), self._above))
            try:
                for row in reader(strict=True):  # or an open quote would swallow the rows below it
                    number += 1
                    if not any(map(str.strip, row)):
                        continue
                    if len(row) != size:
                        if any(map(str.strip, row[size:])):
                            raise BadFile(
                                f"{self.path}, row {number}: it has {len(row)} cells, but the "
                                f"header has {size}. Name every column, and put quotes around "
                                "a cell that holds the separator, as a decimal comma may."
                            )
                        row = (row + [""] * size)[:size]
                    yield number, row
            except csv.Error as error:
                raise BadFile(
                    f"{self.path}, row {number + 1}: {error}. Close the quote that opens there, "
                    "and leave nothing between it and the separator."
                ) from error

    def _values(self, cells: Sequence[str], at: Sequence[int], column: int, kind: Kind) -> Array:
        text = "".join(cells)
        if kind != "label" and not (kind == "clock" and ":" in text):
            for mark in filter(text.__contains__, ".,"):
                self._note(mark, cells, at, column)
            plain = [cell.replace(",", ".") for cell in cells] if "," in text else cells
            with suppress(ValueError):
                return np.fromiter(map(float, plain), float, len(cells))
        values = {}
        for cell in dict.fromkeys(cells):
            try:
                values[cell] = self._value(cell.strip(), kind)
            except ValueError:
                where = self.place(at[cells.index(cell)], column)
                raise BadFile(f"{where}: {_not_a_value(cell.strip(), kind)}") from None
        return np.fromiter(map(values.__getitem__, cells), float, len(cells))

    def _value(self, cell: str, kind: Kind) -> float:
        if not cell:
            return np.nan
        if kind == "label":
            return self._labels.setdefault(cell, len(self._labels))
        if cell.casefold() in _WORDS:
            return _WORDS[cell.casefold()]
        try:
            return float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            if kind != "clock":
                raise
        if cell[2:3] == ":":
            moment = datetime.combine(date(1970, 1, 1), time.fromisoformat(cell))
        else:
            moment = datetime.fromisoformat(cell)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def _note(self, mark: str, cells: Sequence[str], at: Sequence[int], column: int) -> None:
        if mark not in self._marks:
            row = next(row for row, cell in enumerate(cells) if mark in cell)
            name = self.header[column]
            self._marks[mark] = f"{cells[row].strip()!r} in row {at[row]}, column `{name}`"
        self._decimal = self._decimal or any(
            mark in cell and not _GROUPED.fullmatch(cell) for cell in cells
        )

    def _check_marks(self) -> None:
        """Points and commas were both read as decimal marks, which one file must bear out."""
        fix = "Save the numbers with one decimal mark, and without thousands separators."
        if len(self._marks) == 2:
            found = " and ".join(self._marks.values())
            raise BadFile(f"{self.path} has both points and commas in numbers: {found}. {fix}")
        for mark, found in self._marks.items():
            if not self._decimal and (mark, self._delimiter) != (".", ","):
                raise BadFile(
                    f"{self.path}: {found} may hold a decimal mark or a thousands separator, and "
                    f"no other cell tells which. {fix} Use more or fewer than three decimals."
                )


def _headers(head: str, delimiter: str) -> Iterator[tuple[list[str], int, str]]:
    """The rows that may be the header, each with its position from 1, and this delimiter."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # under the wrong delimiter, a cell may be too long
        for position, row in enumerate(islice(reader, _HEAD_ROWS), 1):
            if any(key(cell) in REWARD for cell in row):
                yield [cell.strip() for cell in row], position, delimiter


def _not_a_value(cell: str, kind: Kind) -> str:
    shown = repr(cell[:40])
    if _SPACED.fullmatch(cell):
        return f"{shown} has thousands separators. Save the numbers without them."
    if kind == "clock":
        return f"{shown} is no number, nor a time such as 2026-01-31 14:05:00. Write it as either."
    if kind == "flag":
        return f"{shown} is neither true nor false. Write TRUE, FALSE, 1 or 0."
    return f"{shown} is no number. Put in the true one, or delete a row that is no step."
