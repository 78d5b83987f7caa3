"""`surefoot train`."""

from dataclasses import dataclass
from typing import Any

import tyro

import surefoot
from surefoot.cli.flags import Common, TaskFlags, Unset, flags, keywords
from surefoot.cli.tables import show_summary
from surefoot.core.settings import Settings


@dataclass(kw_only=True)
class Arguments(flags(Settings), TaskFlags, Common):  # type: ignore[misc]
    env: tyro.conf.Positional[str]
    """A Gymnasium id, or module:factory."""
    out: Unset[str] = None
    """The run's folder. By default, a new one under runs/."""
    resume: tyro.conf.FlagCreatePairsOff[bool] = False
    """Go on with the run in that folder. A larger --steps extends it."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace the run in that folder."""


def run(arguments: Arguments) -> dict[str, Any]:
    return surefoot.train(**keywords(arguments), progress=True).summary


show = show_summary
