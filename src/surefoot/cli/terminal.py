"""Writing to a terminal, a file or a pipe of any encoding. Users' text stays text."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Text in which whatever would command a terminal is spelt out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def console() -> Any:
    """A Rich console that reads neither markup nor control codes in what it is given."""
    from rich.console import Console

    class Literal(Console):
        def render_str(self, text: str, **options: Any) -> Any:
            return super().render_str(inert(text), **options)

        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    return Literal(markup=False, highlight=False, emoji=False)


@contextmanager
def printing() -> Iterator[None]:
    """Spell out what the encoding lacks, and stop quietly when a reader such as `head` leaves."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        raise SystemExit(0) from None


@contextmanager
def inert_complaints(arguments: list[str]) -> Iterator[None]:
    """Filter a parser's errors, which quote the arguments amid colour codes of their own."""
    try:
        with redirect_stderr(io.StringIO()) as said:
            yield
    finally:
        text = said.getvalue()
        if any(map(_CONTROLS.search, arguments)):
            text = inert(re.sub(r"\x1b\[[\d;]*m", "", text))
        sys.stderr.write(text)
