"""Errors that name a cause and a fix. The command line shows them without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class SurefootError(ValueError):
    """A problem that the user can fix: bad input, a bad file or a misbehaving simulator."""


class BadFile(SurefootError):
    """A stored file is missing, damaged, edited or past a limit."""


class BadNumber(SurefootError):
    """A simulator or a learner produced NaN or infinity."""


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
