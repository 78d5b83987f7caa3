"""Our compiled programs: their precision, their device, and their cache on disk.

JAX's settings are the user's, so each is changed for the length of one of our calls alone.
"""

import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from platformdirs import user_cache_path

from surefoot.core.errors import SurefootError

_CACHE_BYTES = 1 << 30
_WORTH_KEEPING = 0.05  # seconds of compiling
_CACHE_ERROR = r"Error (?:reading|writing) persistent compilation cache entry for '(.*?)': "


def jit32(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, cached on disk, and in single precision whatever JAX is set to.

    A GPU would otherwise multiply with 10 bits, too few for the sums that `project` subtracts.
    """
    compiled = jax.jit(function, **options)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        with jax.enable_x64(False), jax.default_matmul_precision("highest"), _CACHE:
            return compiled(*arguments)

    return call


def on_device(name: str | None = None) -> AbstractContextManager[Any]:
    """Run this thread's programs on `cpu`, `gpu` or, say, `gpu:1`. None and `auto` keep JAX's."""
    if name in (None, "auto"):
        return jax.default_device(jax.config.jax_default_device)  # type: ignore[attr-defined]
    try:
        platform, _, index = str(name).partition(":")
        return jax.default_device(jax.local_devices(backend=platform)[int(index or 0)])
    except (RuntimeError, ValueError, IndexError):
        raise SurefootError(
            f"JAX finds no device {name!r} here. `device` is cpu, gpu, or one GPU as in gpu:1. "
            "A GPU needs: pip install 'surefoot[cuda]'"
        ) from None


class _Shared:
    """A context that is open for as long as any thread is inside."""

    def __init__(self, context: Callable[[], AbstractContextManager[None]]) -> None:
        self._context, self._stack = context, ExitStack()
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._stack.enter_context(self._context())
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._stack.close()


@contextmanager
def _caching() -> Iterator[None]:
    """Keep compiled programs in the folder that the user gave JAX, or else in ours."""
    with ExitStack() as undo:

        def change(name: str, new: Callable[[Any], Any]) -> Any:
            undo.callback(jax.config.update, name, old := getattr(jax.config, name))
            jax.config.update(name, new(old))
            return old

        change("jax_persistent_cache_min_compile_time_secs", partial(min, _WORTH_KEEPING))
        if not change("jax_compilation_cache_dir", lambda own: own or str(_our_folder())):
            reset_cache()  # JAX opens its folder once, and would go on using ours
            undo.callback(reset_cache)
            undo.callback(setattr, warnings, "showwarning", warnings.showwarning)
            warnings.showwarning = partial(_drop_or_show, warnings.showwarning)
        yield


_CACHE = _Shared(_caching)


@cache
def _our_folder() -> Path:
    """The folder, cut down to the entries that were used last."""
    folder, total = user_cache_path("surefoot") / "jax", 0
    with suppress(OSError):  # a cache that cannot be used costs only time
        for entry in sorted(folder.glob("*-cache"), key=os.path.getatime, reverse=True):
            if (total := total + entry.stat().st_size) > _CACHE_BYTES:
                entry.unlink()
    return folder


def _drop_or_show(show: Callable[..., None], message: Warning | str, *details: Any) -> None:
    """JAX writes entries in place and replaces none, so a damaged one would warn for ever."""
    if not (found := re.match(_CACHE_ERROR, str(message))):
        show(message, *details)
        return
    with suppress(OSError):
        for entry in _our_folder().glob("*-cache"):
            if entry.name.startswith(f"{found[1]}-"):
                entry.unlink(missing_ok=True)
