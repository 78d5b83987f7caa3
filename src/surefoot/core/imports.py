"""Importing what a user names as `module:attribute`."""

import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from surefoot.core.errors import SurefootError


def is_import_path(name: str) -> bool:
    """Whether a name reads `module:attribute`. Gymnasium's own `module:Name-v0` does not."""
    return re.fullmatch(r"[\w.]+:[\w.]+", name) is not None


def find_locally(name: str) -> None:
    """Put the current folder on the path if, and only if, it holds the module that is named."""
    top, here = re.split("[.:]", name)[0], Path.cwd()
    if top and str(here) not in sys.path and any((here / f).exists() for f in (f"{top}.py", top)):
        sys.path.insert(0, str(here))


def import_named(name: str) -> Any:
    """The object that the user named as `module:attribute`."""
    find_locally(name)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SurefootError(
            f"{name!r} could not be imported: {error}. Write module:name, for a module in the "
            "current folder or on Python's path."
        ) from error
