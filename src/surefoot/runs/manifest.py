"""The manifest: a run's table of contents, and the one file whose replacement commits a change."""

import hashlib
import json
import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from surefoot.core.errors import BadFile
from surefoot.core.options import Natural
from surefoot.core.spaces import MAX_SIZE, Part, Spaces
from surefoot.core.task_record import TaskRecord

FORMAT = 2
NAME = "manifest.json"
MAX_BYTES = 64 << 20
MAX_FILE_BYTES = 4 << 30
_SEAL = "sha256"

Tally = Annotated[int, Meta(ge=0, le=2**62)]


class Stored(Struct, frozen=True):
    """A safetensors file inside the run. The pattern leaves no way out of the folder."""

    path: Annotated[
        str, Meta(pattern=r"^(checkpoints|log|policy|resume)/[0-9a-z-]+\.safetensors\Z")
    ]
    size: Annotated[int, Meta(ge=8, le=MAX_FILE_BYTES)]
    sha256: str


class Checkpoint(Struct, frozen=True):
    """A saved policy. It owns the log's rows from the previous checkpoint's `step` to its own."""

    step: Natural
    file: Stored
    metrics: dict[str, float | None] = {}


class Segment(Struct, frozen=True):
    """Consecutive rows of the transition log."""

    rows: Natural
    file: Stored


class Manifest(Struct, kw_only=True):
    """Everything about a run that is not an array. `docs/run-format.md` describes each field."""

    format: int = FORMAT
    versions: dict[str, str] = {}
    source: str  # who trained the checkpoints
    task: TaskRecord
    variant: list[str] = []  # the environment's arguments and wrappers
    spaces: Spaces
    settings: dict[str, Any]
    status: Literal["training", "trained", "complete"] = "training"
    ledger: dict[str, Tally] = field(default_factory=dict)  # environment steps by purpose
    resets: Tally = 0
    checkpoints: Annotated[list[Checkpoint], Meta(max_length=10_000)] = []
    log: list[Segment] = []
    resume: Stored | None = None
    latest: Stored | None = None  # the policy of a run that stopped between checkpoints
    policy: Stored | None = None
    guard: Stored | None = None  # the delivered policy's risk model
    results: dict[str, Any] = {}
    notes: list[str] = []

    def files(self) -> list[Stored]:
        """Every file that belongs to the run."""
        listed = [entry.file for entry in self.checkpoints] + [entry.file for entry in self.log]
        return listed + [
            file for file in (self.resume, self.latest, self.policy, self.guard) if file
        ]


class _Version(Struct):
    format: int


def read_manifest(folder: Path, name: str = NAME) -> Manifest:
    """A run's manifest, checked against the schema, the limits and its own digest."""
    path = folder / name
    if not path.is_file():
        raise BadFile(
            f"{folder} is not a run: it has no {NAME}. Name the folder that `--out` named. "
            "An SB3 model becomes a run through `surefoot import-sb3`."
        )
    if path.stat().st_size > MAX_BYTES:
        raise BadFile(f"{path} is past the limit of {MAX_BYTES >> 20} MB, so it is no manifest.")
    try:
        text = path.read_text("utf-8-sig")
        version = msgspec.json.decode(text, type=_Version).format
        if 1 <= version <= FORMAT:
            manifest = msgspec.json.decode(text, type=Manifest)
            _check_seal(json.loads(text))
            _check_limits(manifest)
            manifest.format = FORMAT
            return manifest
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise BadFile(f"{path} is damaged: {error}. Restore it from a copy.") from error
    raise BadFile(
        f"{folder} has format {version}, and this Surefoot reads up to {FORMAT}. Upgrade Surefoot."
    )


def encode_manifest(manifest: Manifest) -> bytes:
    """The manifest as indented JSON, with the digest of its content."""
    content = json.loads(msgspec.json.encode(manifest))
    return msgspec.json.format(msgspec.json.encode(content | {_SEAL: _digest(content)}))


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _check_seal(content: dict[str, Any]) -> None:
    if _SEAL in content and content.pop(_SEAL) != _digest(content):
        raise ValueError(
            f"it was changed after it was written (to keep an edit, delete its last `{_SEAL}`)"
        )


def _check_limits(manifest: Manifest) -> None:
    """Refuse what fits the schema, but would mislead a reader or exhaust its memory."""
    spaces, action = manifest.spaces, manifest.spaces.action
    if not all(map(_is_sound, (*spaces.observation, action))):
        raise ValueError("a space's shape, bounds and type do not agree")
    if not 1 <= spaces.obs_size <= MAX_SIZE:
        raise ValueError(f"observations must flatten to between 1 and {MAX_SIZE:,} numbers")
    if not action.categories and (None in action.low + action.high or "float" not in action.dtype):
        raise ValueError("the action space is no bounded box of floats")
    if not 1 <= manifest.task.episode_cap <= 10**9:
        raise ValueError("the episode cap is out of range")
    if len({entry.file.path for entry in manifest.log}) < len(manifest.log):
        raise ValueError("the log lists a file twice")
    if any(entry.rows * spaces.obs_size > entry.file.size for entry in manifest.log):
        raise ValueError("the log lists more rows than its files can hold")
    if not isinstance(manifest.results.get("ensemble", {}), dict):
        raise ValueError("its results have the wrong form")


def _is_sound(part: Part) -> bool:
    if part.categories:
        return 1 <= part.categories <= MAX_SIZE and not part.shape and abs(part.start) < 2**62
    return (
        len(part.shape) <= 32
        and all(0 <= length <= MAX_SIZE for length in part.shape)
        and len(part.low) == len(part.high) == math.prod(part.shape) <= MAX_SIZE
        and re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", part.dtype) is not None
    )
