"""The manifest: a run's table of contents, and the one file whose replacement commits a change."""

import hashlib
import json
import math
import re
import secrets
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from surefoot.core.errors import BadFile
from surefoot.core.options import Natural
from surefoot.core.parts import MAX_ACTIONS, MAX_SIZE, Part
from surefoot.core.records import FOLDED, Identity, TaskRecord, digest, salted
from surefoot.core.spaces import Spaces
from surefoot.runs.privacy import cleaned

FORMAT = 2
NAME = "manifest.json"
MAX_BYTES = 64 << 20
MAX_FILE_BYTES = 4 << 30
FILE_PATTERN = r"^(checkpoints|log|policy|resume)/[0-9a-z-]+\.safetensors\Z"
_SEAL = "sha256"
_MOST_REPLAYED = 1000

Tally = Annotated[int, Meta(ge=0, le=2**62)]


class Stored(Struct, frozen=True):
    """A safetensors file inside the run. The pattern leaves no way out of the folder."""

    path: Annotated[str, Meta(pattern=FILE_PATTERN)]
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
    variant: list[str] = []  # the environment's wrappers, and digests of its parameters
    identity: Identity = Identity()
    spaces: Spaces
    settings: dict[str, Any]
    status: Literal["training", "trained", "complete"] = "training"
    ledger: dict[str, Tally] = field(default_factory=dict)  # environment steps by purpose
    resets: Tally = 0
    checkpoints: Annotated[list[Checkpoint], Meta(max_length=10_000)] = []
    log: list[Segment] = []
    data: list[Segment] = []  # the user's logs and the teacher's steps, which no checkpoint owns
    resume: Stored | None = None
    latest: Stored | None = None  # the policy of a run that stopped between checkpoints
    policy: Stored | None = None
    guard: Stored | None = None  # the delivered policy's risk model
    kept: Stored | None = None  # what was the last checkpoint, while a finished run trains on
    results: dict[str, Any] = {}
    notes: list[str] = []

    @property
    def can_resume(self) -> bool:
        """Whether it holds a learner, or a teacher's steps for one that has yet to begin."""
        return bool(self.resume or (self.status == "training" and self.ledger.get("teacher")))

    def files(self) -> list[Stored]:
        """Every file that belongs to the run."""
        listed = [entry.file for entry in self.checkpoints]
        listed += [entry.file for entry in self.data + self.log]
        singles = (self.resume, self.latest, self.policy, self.guard, self.kept)
        return listed + [file for file in singles if file]

    def set_variant(self, variant: list[str], salt: str = "") -> None:
        """Keep a simulator's variant, salted so that no table of digests gives its values."""
        self.identity = replace(self.identity, salt=salt or secrets.token_hex(16))
        self.variant = salted(variant, self.identity.salt)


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
            if version == 1:
                _migrate(manifest, text)
            return manifest
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise BadFile(f"{path} is damaged: {error}. Restore it from a copy.") from error
    raise BadFile(
        f"{folder} has format {version}, and this Surefoot reads up to {FORMAT}. Upgrade Surefoot."
    )


def _migrate(manifest: Manifest, text: str) -> None:
    """Format 1 held the environment's arguments and the paths of other runs in the clear."""
    parts = (entry.partition("=") for entry in manifest.variant)
    variant = [f"{name}={digest(value)}" if sign else name for name, sign, value in parts]
    manifest.format, manifest.identity = FORMAT, Identity(scalars_only=True)
    manifest.set_variant(variant, salt=digest(text))  # the same at each reading
    manifest.notes, results = [*map(cleaned, manifest.notes)], manifest.results
    try:
        if "build_notes" in results:
            results["build_notes"] = [*map(cleaned, results["build_notes"])]
        for origin in results.get("built_from", ()):
            origin["run"] = PureWindowsPath(origin["run"]).name  # it reads both separators
    except (TypeError, KeyError) as error:
        raise ValueError("its results have the wrong form") from error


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
    if spaces.recent_actions < 0 or not 1 <= spaces.obs_size <= MAX_SIZE:
        raise ValueError(f"observations must flatten to between 1 and {MAX_SIZE:,} numbers")
    if not action.categories and (None in action.low + action.high or "float" not in action.dtype):
        raise ValueError("the action space is no bounded box of floats")
    if action.nvec and not action.categories == math.prod(action.nvec) <= MAX_ACTIONS:
        raise ValueError("the action space's combinations are miscounted")
    if spaces.masked and not action.categories:
        raise ValueError("only discrete actions can be masked")
    if not 1 <= manifest.task.episode_cap <= 10**9:
        raise ValueError("the episode cap is out of range")
    segments = manifest.data + manifest.log
    if len({entry.file.path for entry in segments}) < len(segments):
        raise ValueError("the log lists a file twice")
    if any(entry.rows * spaces.obs_size > entry.file.size for entry in segments):
        raise ValueError("the log lists more rows than its files can hold")
    excerpts = (*manifest.identity.first, *manifest.identity.last)
    if sum(excerpt.steps for excerpt in excerpts) > _MOST_REPLAYED or not all(
        excerpt.seed >= 0 < excerpt.steps
        and len(excerpt.actions) == 8 * excerpt.steps * math.prod(action.shape)
        and len(excerpt.outcomes) == 8 * excerpt.steps * (min(spaces.obs_size, FOLDED) + 2)
        for excerpt in excerpts
    ):
        raise ValueError("its excerpts do not fit its spaces")
    if not isinstance(manifest.results.get("ensemble", {}), dict):
        raise ValueError("its results have the wrong form")


def _is_sound(part: Part) -> bool:
    if part.nvec:
        whole = (
            re.fullmatch(r"u?int(8|16|32|64)", part.dtype) and max(map(abs, part.starts)) < 2**62
        )
        return bool(whole) and part.categories > 0 < min(part.nvec) and sum(part.nvec) <= MAX_SIZE
    if part.categories:
        return 1 <= part.categories <= MAX_SIZE and not part.shape and abs(part.start) < 2**62
    return (
        len(part.shape) <= 32
        and all(0 <= length <= MAX_SIZE for length in part.shape)
        and len(part.low) == len(part.high) == math.prod(part.shape) <= MAX_SIZE
        and re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", part.dtype) is not None
    )
