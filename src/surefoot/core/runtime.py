"""How JAX shares a machine: the GPU's memory, and a cache of compiled programs.

JAX reads these variables when it starts, so it is not imported here. The user's own come first.
"""

import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

_CACHE_BYTES = 1 << 30
_CACHE_ERROR = r"Error (?:reading|writing) persistent compilation cache entry for '(.*?)': "


def share_gpu() -> None:
    """Take memory as it is needed. Otherwise each process claims three quarters of the GPU."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def user_cache() -> Path:
    """Where the command line keeps compiled programs."""
    return user_cache_path("surefoot") / "jax"


def cache_variables(folder: Path) -> dict[str, str]:
    """The variables that point JAX at `folder`, less those that are already set."""
    wanted = {
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
    }
    return {name: value for name, value in wanted.items() if name not in os.environ}


def tend_cache(folder: Path) -> None:
    """If JAX caches in this folder of ours, bound its size and have damaged entries made again.

    JAX writes entries in place and replaces none, so one that was cut short would warn for ever.
    """
    if os.environ.get("JAX_COMPILATION_CACHE_DIR") != str(folder):
        return
    with suppress(OSError):  # a cache that cannot be used costs only time
        total = 0
        for entry in sorted(folder.glob("*-cache"), key=os.path.getatime, reverse=True):
            if (total := total + entry.stat().st_size) > _CACHE_BYTES:
                entry.unlink()
    show = warnings.showwarning

    def drop_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        if found := re.match(_CACHE_ERROR, str(message)):
            with suppress(OSError):
                for entry in folder.glob("*-cache"):
                    if entry.name.startswith(f"{found[1]}-"):
                        entry.unlink(missing_ok=True)
        else:
            show(message, *details, **named)

    warnings.filterwarnings("always", _CACHE_ERROR)
    warnings.showwarning = drop_or_show
