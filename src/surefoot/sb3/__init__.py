"""Surefoot for Stable-Baselines3 users. Only `Recorder` needs SB3 and PyTorch installed."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from surefoot.core.errors import import_extra

if TYPE_CHECKING:
    from surefoot.sb3.importing import import_sb3 as import_sb3
    from surefoot.sb3.recorder import Recorder as Recorder
    from surefoot.sb3.wrapper import ChooseStarts as ChooseStarts

# JAX would reserve 75% of a GPU that PyTorch and every environment's process must share.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

_HOMES = {"ChooseStarts": "wrapper", "Recorder": "recorder", "import_sb3": "importing"}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'surefoot.sb3' has no attribute {name!r}")
    if name == "Recorder":
        import_extra("stable_baselines3", "sb3")
    return getattr(importlib.import_module(f"surefoot.sb3.{_HOMES[name]}"), name)
