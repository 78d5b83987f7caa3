"""What a page or a sweep's files must not pass on: where things lie, and arguments' values."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import gymnasium as gym

from surefoot.runs.privacy import without_paths

# Messages that list an environment's arguments: that of runs of format 1, and Gymnasium's.
_ARGUMENTS = {
    r"The run had these arguments and wrappers: .*": "The environment's arguments differ.",
    r" with kwargs \(\{.*": "",
}
_SHORTEST_SECRET = 6


def shareable(text: str, secrets: Iterable[str] = ()) -> str:
    """Text without secrets, and with each absolute path cut to its last part."""
    for secret in secrets:
        text = text.replace(secret, "…")
    for pattern, replacement in _ARGUMENTS.items():
        text = re.sub(pattern, replacement, text)
    return without_paths(text)


def arguments_of(env: str) -> list[str]:
    """The text among a registered environment's arguments, which its errors may quote."""
    spec = gym.registry.get(env.rpartition(":")[2])
    return _texts(spec.kwargs) if spec else []


def _texts(value: object) -> list[str]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts(item)]
    return [value] if isinstance(value, str) and len(value) >= _SHORTEST_SECRET else []


def short_names(folders: Sequence[Path]) -> list[str]:
    """The fewest last parts of each folder that tell them apart."""
    parts = [folder.resolve().parts[1:] for folder in folders]
    count = 1
    while len({each[-count:] for each in parts}) < len(set(parts)):
        count += 1
    return ["/".join(each[-count:]) for each in parts]
