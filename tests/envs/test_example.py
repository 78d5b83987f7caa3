"""The worked example, through every command that its docstring names."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from surefoot.cli.main import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "header_tank.py"


def test_the_example_runs_as_a_script_and_through_module_factory(tmp_path, monkeypatch, capsys):
    shutil.copy(EXAMPLE, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    script = subprocess.run([sys.executable, EXAMPLE.name, "600"], capture_output=True, text=True)
    assert script.returncode == 0, script.stderr
    assert script.stdout.count("ok: ") == 6
    (run,) = (tmp_path / "runs").iterdir()
    assert "Starts from which it fails" in (run / "report.html").read_text("utf-8")

    def command(*words):
        status = main([*map(str, words), "--json"])
        out, error = capsys.readouterr()
        return error if status else json.loads(out)

    assert command("check", "header_tank:task")["state_space"] == "custom"
    assert "--env module:factory" in command("evaluate", run)
    wide = command("evaluate", run, "--env", "header_tank:task", "--starts", "uniform")
    assert wide["episode_cap"] == 200
    assert wide["failure_rate"] is not None
