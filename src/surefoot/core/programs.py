"""Our compiled programs: their precision, their device, and their cache on disk.

JAX's settings are the user's, so each is changed for the length of one of our calls alone.
"""

import logging
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from platformdirs import user_cache_path

from surefoot.core.errors import SurefootError

_CACHE_BYTES = 1 << 30
_FOLDER, _LEAST_TIME = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
_WORTH_KEEPING, _JAX_KEEPS_FROM = 0.05, 1.0  # seconds of compiling
_JAX_LOG = logging.getLogger("jax._src.compilation_cache")
_CACHE_ERROR = re.compile(r"Error \w+ing persistent compilation cache entry for '(.*?)': ")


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
    if found := re.fullmatch(r"([a-z]+)(?::(\d+))?", str(name)):
        with suppress(RuntimeError, IndexError):
            return jax.default_device(jax.local_devices(backend=found[1])[int(found[2] or 0)])
    raise SurefootError(
        f"JAX finds no device {name!r} here. `device` is cpu, gpu, or one GPU as in gpu:1. "
        "A GPU needs: pip install 'surefoot[cuda]'"
    )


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
        undo.enter_context(_unless_set(_LEAST_TIME, _JAX_KEEPS_FROM, _WORTH_KEEPING))
        if getattr(jax.config, _FOLDER) is None and (folder := _our_folder()):
            undo.enter_context(_quiet_repairs(folder))
            undo.callback(reset_cache)  # JAX opens its folder once, and would go on using ours
            undo.enter_context(_unless_set(_FOLDER, None, str(folder)))
            reset_cache()
        yield


_CACHE = _Shared(_caching)


@contextmanager
def _unless_set(setting: str, default: Any, ours: Any) -> Iterator[None]:
    """Our value for a setting of JAX, unless the user sets it, before or meanwhile."""
    if changed := getattr(jax.config, setting) == default:
        jax.config.update(setting, ours)
    try:
        yield
    finally:
        if changed and getattr(jax.config, setting) == ours:
            jax.config.update(setting, default)


@cache
def _our_folder() -> Path | None:
    """The folder, cut down to the entries that were used last. None for a user with no home."""
    folder, total = None, 0
    with suppress(OSError, RuntimeError):  # a cache that cannot be used costs only time
        folder = user_cache_path("surefoot") / "jax"
        for entry in sorted(folder.glob("*-cache"), key=os.path.getatime, reverse=True):
            if (total := total + entry.stat().st_size) > _CACHE_BYTES:
                entry.unlink()
    return folder


@contextmanager
def _quiet_repairs(folder: Path) -> Iterator[None]:
    """Drop each entry that JAX warns of, as it replaces none, and keep resets out of the log."""
    show = warnings.showwarning

    def drop_or_show(message: Any, *details: Any) -> None:
        if not (found := _CACHE_ERROR.match(str(message))):
            return show(message, *details)
        with suppress(OSError):
            for entry in folder.glob("*-cache"):
                if entry.name.startswith(f"{found[1]}-"):
                    entry.unlink(missing_ok=True)

    def is_news(record: logging.LogRecord) -> bool:
        return record.funcName != reset_cache.__name__

    # `filterwarnings` would make Python forget which of the user's warnings it has shown.
    always, filters = ("always", _CACHE_ERROR, UserWarning, None, 0), cast(Any, warnings.filters)
    with ExitStack() as undo:
        filters.insert(0, always)
        undo.callback(lambda: always in filters and filters.remove(always))
        warnings.showwarning = cast(Any, drop_or_show)
        undo.callback(setattr, warnings, "showwarning", show)
        _JAX_LOG.addFilter(is_news)
        undo.callback(_JAX_LOG.removeFilter, is_news)
        yield
