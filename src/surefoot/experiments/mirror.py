"""Keeping a store in step with a worker's copy of some of its runs."""

from pathlib import Path

from surefoot.core.errors import SurefootError
from surefoot.experiments.trials import Job
from surefoot.runs.files import write_atomically
from surefoot.runs.manifest import NAME

Changes = dict[str, bytes | None]
"""Files' contents by their place in the store. None stands for a file that is gone."""


class Mirror:
    """Watches the files of a job's runs in one store."""

    def __init__(self, path: Path, job: Job) -> None:
        self._path, self._job = path, job
        self._seen: dict[str, tuple[int, int, int]] = {}

    def changes(self) -> Changes:
        """What has changed since the last call, which at first is everything."""
        now = {}
        for run in self._job.trainings:
            for path in (self._path / run.folder).rglob("*"):
                if path.is_file() and not path.match(".lock*") and path.suffix != ".partial":
                    stat = path.stat()
                    name = path.relative_to(self._path).as_posix()
                    now[name] = stat.st_ino, stat.st_size, stat.st_mtime_ns
        new = {n: (self._path / n).read_bytes() for n in now if now[n] != self._seen.get(n)}
        gone, self._seen = self._seen.keys() - now.keys(), now
        return {**new, **dict.fromkeys(gone)}


def apply(path: Path, changes: Changes) -> None:
    """Write each file after those that it vouches for, and only then delete any."""
    for name in sorted(
        changes, key=lambda n: (changes[n] is None, n.endswith(".json"), NAME not in n)
    ):
        if not (path / name).resolve().is_relative_to(path.resolve()):
            raise SurefootError(f"A worker sent {name!r}, which lies outside the sweep.")
        if (data := changes[name]) is None:
            (path / name).unlink(missing_ok=True)
        else:
            write_atomically(path / name, data)
