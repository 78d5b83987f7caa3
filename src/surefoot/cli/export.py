"""`surefoot export`."""

from dataclasses import dataclass
from typing import Any

import tyro
from rich.console import Console

import surefoot
from surefoot.cli.flags import Common, Unset, keywords


@dataclass(kw_only=True)
class Arguments(Common):
    run: tyro.conf.Positional[str]
    """The run's folder."""
    onnx: Unset[str] = None
    """Write members, normalisation, vote and risk to this file, as one graph."""
    copy: Unset[str] = None
    """Write a copy without the log to this folder, for surefoot.load."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace the run in that folder."""


def run(arguments: Arguments) -> dict[str, Any]:
    return surefoot.export(**keywords(arguments))


def show(result: dict[str, Any], console: Console) -> None:
    if "onnx" in result:
        inputs, outputs = (", ".join(result[side]) for side in ("inputs", "outputs"))
        size = f"{result['onnx_bytes'] / 1000:,.0f} kB"
        console.print(f"Wrote {result['onnx']} ({size}): {inputs} -> {outputs}", soft_wrap=True)
        if result["no_risk_reason"]:
            console.print(f"It states no risk. {result['no_risk_reason']}")
    if "copy" in result:
        size = f"{result['copy_bytes'] / 1000:,.0f} kB"
        console.print(f"Wrote {result['copy']} ({size}), without the log", soft_wrap=True)
