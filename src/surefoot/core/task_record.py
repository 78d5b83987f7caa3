"""What a run remembers about its environment. It holds names and digests, never code or values."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

FOLDED = 61  # an excerpt folds wider observations onto this many numbers


@dataclass(frozen=True, kw_only=True)
class TaskRecord:
    """Enough to make a registered environment again, or to ask the user for any other."""

    name: str
    registered: bool  # `name` is a Gymnasium id that makes this very environment
    episode_cap: int
    failure: Literal["none", "terminated", "built-in", "custom"]
    state_space: Literal["none", "built-in", "custom"]


@dataclass(frozen=True)
class Excerpt:
    """The first steps of an episode from a seeded reset, as rows of float64."""

    seed: int
    steps: int
    actions: bytes
    outcomes: bytes  # the observation, the reward and whether it terminated


@dataclass(frozen=True, kw_only=True)
class Identity:
    """What tells a run's simulator from another, together with the run's `variant`."""

    salt: str = ""  # empty until the variant is salted
    scalars_only: bool = False  # the variant is of format 1
    first: tuple[Excerpt, ...] = ()
    last: tuple[Excerpt, ...] = ()  # for a simulator that changes with use


def digest(text: str) -> str:
    """What stands for a value that may be a secret."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def salted(variant: Iterable[str], salt: str) -> list[str]:
    """A variant as it is stored. Its entries are `name=digest`, or the name of a wrapper."""
    parts = (entry.partition("=") for entry in variant)
    return [f"{name}={digest(salt + value)}" if sign else name for name, sign, value in parts]
