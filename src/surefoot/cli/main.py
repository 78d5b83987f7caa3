"""The entry point: it finds the command, and turns its result or error into output."""

import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from traceback import walk_tb

from surefoot.core.errors import SurefootError, suggestion

# Each command is a module of this package with `Arguments`, `run` and `show`.
COMMANDS = {
    "train": "Train a policy, build its ensemble and measure it",
    "ensemble": "Build or rebuild the ensemble of one run, or of several together",
    "evaluate": "Measure a stored policy on fresh episodes, with or without sensor noise",
    "report": "Write one self-contained page about runs or sweeps",
    "import-sb3": "Turn an SB3 zip, or a folder of its checkpoints, into a run",
    "export": "Write the delivered policy as one ONNX graph, or as a copy without the log",
    "check": "Try an environment's state space and failure rule before any training",
    "sweep": "Train many runs, on this machine or a cluster",
    "reproduce": "Rebuild a figure or table of the papers, or one of our results",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: surefoot COMMAND [--help] ...\n")
        print(*(f"  {command:<12}{job}" for command, job in COMMANDS.items()), sep="\n")
        return 0
    if name == "--version":
        print(importlib.import_module("importlib.metadata").version("surefoot"))
        return 0
    try:
        if name not in COMMANDS:
            raise SurefootError(
                f"There is no command {name!r}.{suggestion(name, COMMANDS)} See surefoot --help."
            )
        return _run(name, rest)
    except SurefootError as error:
        _report(f"error: {error}", error)
    except OSError as error:
        if _from_simulator(error):
            raise  # the traceback leads to the cause
        _report(f"error: {error}. Check the path, its permissions and the free space.", error)
    except MemoryError as error:
        _report(f"error: Out of memory ({error}). Ask for a smaller job.", error)
    except KeyboardInterrupt as error:
        _report("Interrupted.", error)
        return 128 + (signal.SIGTERM if isinstance(error, _Terminated) else signal.SIGINT)
    return 1


def _from_simulator(error: BaseException) -> bool:
    """Whether the innermost of our frames is one that calls the user's code."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    innermost = [name for name in modules if name.startswith("surefoot.")][-1]
    return innermost.startswith(("surefoot.envs.", "surefoot.core.imports"))


def _report(message: str, error: BaseException) -> None:
    print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does so that runs are left in order."""


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    def terminate(*_: object) -> None:
        raise _Terminated

    previous = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextlib.contextmanager
def _prints_to_stderr() -> Iterator[None]:
    """Keep a simulator's prints, from Python or from C, out of the result."""
    import ctypes

    real = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(real, 1)
        os.close(real)


def _run(name: str, argv: list[str]) -> int:
    import msgspec
    import tyro
    from rich.console import Console

    command = importlib.import_module(f"surefoot.cli.{name.replace('-', '_')}")
    arguments = tyro.cli(
        command.Arguments, args=argv, prog=f"surefoot {name}", description=COMMANDS[name]
    )
    _cache_compiled_programs()
    with _unwinding_on_sigterm(), _prints_to_stderr():
        result = command.run(arguments)
    if arguments.json:
        print(msgspec.json.format(msgspec.json.encode(result)).decode())
    else:
        command.show(result, Console(markup=False, highlight=False, emoji=False))
    return 0 if result.get("ok", True) else 1


def _cache_compiled_programs() -> None:
    """Let a second run skip compilation. The user's own JAX variables come first."""
    from platformdirs import user_cache_path

    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(user_cache_path("surefoot") / "jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
