"""Array code is written once, against the array API, and runs on NumPy, JAX or an ONNX graph.

Training traces it with JAX. Acting runs it on NumPy, which needs no compilation or dispatch.
"""

from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Editors and mypy know NumPy's methods, and `Any` admits JAX's and ndonnx's arrays beside it.
Array: TypeAlias = NDArray[Any] | Any

# The usual shapes. Any other is written as `Annotated[Array, "axis axis"]` or in a comment.
Obs = Annotated[Array, "batch obs_size"]
Actions = Annotated[Array, "batch action_width"]  # in policy units
States = Annotated[Array, "batch state_size"]
PerRow = Annotated[Array, "batch"]
PerMember = Annotated[Array, "members batch"]
Proposals = Annotated[Array, "members batch action_width"]


def namespace(array: Array) -> Any:
    """The module whose functions work on `array`."""
    return np if type(array) is np.ndarray else array.__array_namespace__()


def clip(array: Array, low: Array, high: Array) -> Array:
    """`clip`, without the overhead that NumPy's own has on small arrays."""
    xp = namespace(array)
    return xp.minimum(xp.maximum(array, low), high)


def sigmoid(logit: Array) -> Array:
    """The logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * namespace(logit).tanh(0.5 * logit)


def stream(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """The random numbers for one purpose at one position of a run.

    A stream depends on its arguments alone, so a resumed run draws what an unbroken one would,
    and evaluation never shares numbers with training.
    """
    key = (int.from_bytes(purpose.encode()), *position)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), in a form that cannot overflow."""
    xp = namespace(x)
    return xp.maximum(x, 0.0) + xp.log(1 + xp.exp(-abs(x)))
