"""Errors that name a cause and a fix. The command line shows them without a traceback."""

import difflib
import importlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class SurefootError(ValueError):
    """A problem that the user can fix: bad input, a bad file or a misbehaving simulator."""


class BadFile(SurefootError):
    """A stored file is missing, damaged, edited or past a limit."""


class BadNumber(SurefootError):
    """A simulator or a learner produced NaN or infinity."""


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Say what to do when Python or JAX runs out of memory. It serves as a decorator too."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        found = re.search(r"RESOURCE_EXHAUSTED.*|Out of memory.*", str(error))
        if isinstance(error, SurefootError) or not (found or isinstance(error, MemoryError)):
            raise
        explained = SurefootError(
            f"The job does not fit in memory ({found[0] if found else error}). Lower "
            "`batch_size`, `net_arch`, `buffer_size` or the number of episodes or seeds at once."
        )
        explained.__notes__ = getattr(error, "__notes__", [])
        raise explained from error


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the closest known word, or nothing when none is close."""
    matches = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def install_hint(extra: str) -> str:
    """The sentence that tells how to install one of Surefoot's extras."""
    return f"Install it from Surefoot's source folder with: pip install '.[{extra}]'"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which command installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SurefootError(
            f"This needs the `{extra}` extra ({error}). {install_hint(extra)}"
        ) from error
