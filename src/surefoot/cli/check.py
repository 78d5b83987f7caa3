"""`surefoot check`."""

from dataclasses import dataclass
from typing import Any

import tyro
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

import surefoot
from surefoot.cli.flags import Common, TaskFlags, flags, keywords
from surefoot.core.check_settings import CheckSettings

_COLOURS = {"ok": "green", "warning": "yellow", "error": "bold red"}


@dataclass(kw_only=True)
class Arguments(flags(CheckSettings), TaskFlags, Common):  # type: ignore[misc]
    env: tyro.conf.Positional[str]
    """A Gymnasium id, or module:factory."""


def run(arguments: Arguments) -> dict[str, Any]:
    return surefoot.check(**keywords(arguments))


def show(result: dict[str, Any], console: Console) -> None:
    table = Table(box=box.SIMPLE, show_header=False)
    for finding in result["findings"]:
        status = Text(finding["status"], _COLOURS[finding["status"]])
        table.add_row(status, finding["check"], finding["message"])
    console.print(table)
    verdict = "is ready to train" if result["ok"] else "is not ready: fix the error above"
    console.print(
        f"{result['env']} {verdict}. Failure rule: {result['failure']}. "
        f"State space: {result['state_space']}. "
        f"The check took {result['steps']:,} steps and {result['resets']:,} resets."
    )
