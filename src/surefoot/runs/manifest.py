"""The manifest: a run's table of contents, and the one file whose replacement commits a change."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from surefoot.core.errors import BadFile
from surefoot.core.options import Natural
from surefoot.core.spaces import Spaces
from surefoot.core.task_record import TaskRecord

FORMAT = 1
NAME = "manifest.json"
MAX_BYTES = 64 << 20
MAX_FILE_BYTES = 4 << 30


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
    spaces: Spaces
    settings: dict[str, Any]
    status: Literal["training", "trained", "complete"] = "training"
    ledger: dict[str, Natural] = field(default_factory=dict)  # environment steps by purpose
    resets: Natural = 0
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


def read_manifest(folder: Path) -> Manifest:
    """A run's manifest, checked against the schema."""
    path = folder / NAME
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
        if version == FORMAT:
            return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadFile(f"{path} is damaged: {error}. Restore it from a copy.") from error
    raise BadFile(
        f"{folder} has format {version}, and this Surefoot reads format {FORMAT}. Upgrade Surefoot."
    )


def encode_manifest(manifest: Manifest) -> bytes:
    """The manifest as indented JSON."""
    return msgspec.json.format(msgspec.json.encode(manifest))
