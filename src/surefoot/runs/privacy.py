"""Keeping secrets and this machine's paths out of what a run stores."""

import re
from typing import Any

_ROOT = r"(?:/|[A-Za-z]:\\|\\\\)"
_PART = r"""[^\s/\\'"]+"""
_PATHS = (
    re.compile(rf"""(?<=['"]){_ROOT}[^'"\n]*[/\\](?=[^'"\n]*['"])"""),
    # A folder's name may hold a few spaces.
    re.compile(rf"(?<![\w/\\.~)\]<-]){_ROOT}(?:{_PART}(?:(?<![,;:]) [\w(][\w()-]*){{0,3}}[/\\])+"),
)
_OF_FORMAT_1 = {
    r"The run had these arguments and wrappers: .*": "The environment differed from the run's.",
    r"(Checkpoint \d+) of .* (is broken, and was left out\.).*": r"\1 \2",
}


def without_paths(text: str) -> str:
    """The text with each absolute path cut to its last part."""
    for path in _PATHS:
        text = path.sub("", text)
    return text


def cleaned(note: Any) -> str:
    """A stored note. Those of format 1 could quote an environment's arguments."""
    for pattern, replacement in _OF_FORMAT_1.items():
        note = re.sub(pattern, replacement, str(note), flags=re.DOTALL)
    return without_paths(note)
