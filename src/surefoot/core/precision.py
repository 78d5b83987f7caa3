"""Our programs run in single precision, whatever a script has set for its own."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax


def jit32(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, with JAX's 64-bit mode off for the length of each call."""
    compiled = jax.jit(function, **options)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        with jax.enable_x64(False):
            return compiled(*arguments)

    return call
