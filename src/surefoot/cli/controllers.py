"""SB3's zips as controllers. They are read as `import-sb3` reads them, which runs no code."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import surefoot
from surefoot.core.errors import SurefootError


def with_zips_read(given: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments, with a controller in place of each zip."""
    found = {role: _read(given[role], given) for role in given.keys() & {"run", "teacher"}}
    if "against" in given:
        found["against"] = [_read(name, given) for name in given["against"]]
    return given | found


def _read(name: str, given: dict[str, Any]) -> Any:
    from surefoot.evaluation.controllers import controller_of

    if not name.lower().endswith(".zip") or Path(name).is_dir():
        return name
    env = _env(given)
    with tempfile.TemporaryDirectory() as folder:
        try:
            run = surefoot.import_sb3(name, env, folder, replay_buffer="none", steps=0)
        except SurefootError as error:
            error.add_note("Any such flags are those of `surefoot import-sb3`, which makes a run.")
            raise
        return replace(controller_of(run), name=Path(name).name, run=None, policy=None)


def _env(given: dict[str, Any]) -> str:
    from surefoot.envs.identity.reopening import can_reopen

    if "env" in given:
        return given["env"]
    if Path(given["run"]).is_dir() and can_reopen(task := surefoot.Run(given["run"]).manifest.task):
        return task.name
    raise SurefootError("An SB3 zip does not say where it acts. Name the environment as --env.")
