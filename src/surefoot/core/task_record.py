"""What a run remembers about its environment. It holds names, never code."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class TaskRecord:
    """Enough to make a registered environment again, or to ask the user for any other."""

    name: str
    registered: bool  # `name` is a Gymnasium id that makes this very environment
    episode_cap: int
    failure: Literal["none", "terminated", "built-in", "custom"]
    state_space: Literal["none", "built-in", "custom"]
