"""What reaches the terminal: help, users' text, and the errors of a machine."""

import dataclasses
import io
import json
import os
import subprocess
import sys

import jax.numpy as jnp
import pytest
import tyro

import surefoot
from surefoot.cli.flags import flags
from surefoot.cli.main import COMMANDS, main
from surefoot.core.options import option, parse
from surefoot.core.settings import Settings


def help_of(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    return " ".join(capsys.readouterr().out.replace("│", " ").split())


@pytest.mark.parametrize("command", COMMANDS)
def test_help_never_offers_none(command, capsys):
    assert "None" not in help_of(command, capsys)


def test_help_gives_no_number_for_a_default_that_follows_the_job(capsys):
    @dataclasses.dataclass
    class Group:
        fixed: int = option(3, "A.")
        tuned: int = option(4, "B.", follows="the task")
        stored: int = option(5, "C. Unset: the run's own.")

    with pytest.raises(SystemExit):
        tyro.cli(flags(Group), args=["--help"])
    shown = capsys.readouterr().out
    assert "A. (default: 3)" in shown
    assert "B. (default: follows the task)" in shown
    assert shown.count("default:") == 2


def test_a_flag_that_takes_a_word_or_a_number_takes_both():
    assert [parse(Settings, {"ent_coef": text}).ent_coef for text in ("0.2", "auto")] == [
        0.2,
        "auto",
    ]


@pytest.mark.parametrize("arguments", ["--help", "train --help"])
def test_a_reader_that_leaves_causes_no_error(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "surefoot", *arguments.split()]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp1252"])
def test_users_text_stays_text_in_any_encoding(encoding, tmp_path, monkeypatch):
    def shown(*more):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
        main(["sweep", str(file), "--existing", "--out", str(tmp_path / "out\x1b"), *more])
        return sys.stdout.buffer.getvalue().decode(encoding)

    (file := tmp_path / "s.toml").write_text(
        'title = "γ \\u009b2J"\nenvs = ["sweep_probes:Steady"]\n[methods."[b]\\u001b[2J"]', "utf-8"
    )
    text = shown()
    assert not {"\x1b", "\x9b"} & set(text)
    assert r"[b]\x1b[2J" in text
    assert ("γ" if encoding == "utf-8" else r"\u03b3") + r" \x9b2J" in text
    assert json.loads(shown("--json"))["title"] == "γ \x9b2J"


def test_errors_spell_out_control_codes(capsys):
    assert main(["sweep", "a\x1b[2J.toml"]) == 1
    with pytest.raises(SystemExit):
        main(["sweep", "--a\x1b[2J"])
    said = capsys.readouterr().err
    assert "\x1b" not in said
    assert said.count(r"a\x1b[2J") == 2


def test_running_out_of_memory_names_the_settings_and_keeps_the_notes(monkeypatch, capsys):
    def train(**_):
        try:
            jnp.ones((2**25, 2**25)).block_until_ready()
        except Exception as error:
            error.add_note("The run keeps 7 steps.")
            raise

    monkeypatch.setattr(surefoot, "train", train, raising=False)
    assert main(["train", "CartPole-v1"]) == 1
    said = capsys.readouterr().err
    assert all(text in said for text in ("does not fit in memory", "batch_size", "keeps 7 steps"))


def test_a_file_that_the_simulator_left_open_is_complete(tmp_path):
    plant = (
        "import gymnasium\nLOG = open('log.txt', 'w')\n"
        "def make():\n    LOG.write('made')\n    return gymnasium.make('CartPole-v1')\n"
    )
    (tmp_path / "plant.py").write_text(plant)
    command = [sys.executable, "-m", "surefoot", "check", "plant:make", "--steps", "200"]
    subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert "made" in (tmp_path / "log.txt").read_text()
