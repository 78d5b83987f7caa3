"""Importing what a user names as `module:attribute`."""

import pkgutil
import re
from typing import Any

from surefoot.core.errors import SurefootError


def is_import_path(name: str) -> bool:
    """Whether a name reads `module:attribute`. Gymnasium's own `module:Name-v0` does not."""
    return re.fullmatch(r"[\w.]+:[\w.]+", name) is not None


def import_named(name: str) -> Any:
    """The object that the user named as `module:attribute`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SurefootError(
            f"{name!r} could not be imported: {error}. Write module:name, for a module in the "
            "current folder or on Python's path."
        ) from error
