"""The entry point: it finds the command, and turns its result or error into output."""

import contextlib
import gc
import importlib
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from traceback import walk_tb

from surefoot.cli import terminal
from surefoot.core.errors import SurefootError, explaining_memory, suggestion

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
# Each is a class in `commands`, which `surefoot --help` does not wait to import.
COMMANDS = {
    "train": "Train a policy, build its ensemble and measure it",
    "ensemble": "Build or rebuild the ensemble of one run, or of several together",
    "evaluate": "Measure any controller on fresh episodes, perturbed or against others",
    "stress": "Find where a controller breaks, and test whether it meets its limits",
    "replay": "Repeat one failure, and draw it on a page",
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
        with terminal.printing():
            print("usage: surefoot COMMAND [--help] ...\n")
            print(*(f"  {command:<12}{job}" for command, job in COMMANDS.items()), sep="\n")
        return 0
    if name == "--version":
        with terminal.printing():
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
    print(terminal.inert("\n".join([message, *getattr(error, "__notes__", ())])), file=sys.stderr)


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
    # JAX and SciPy bring so many objects, which the collector would walk through again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    import tyro

    from surefoot.cli import commands, flags
    from surefoot.core import runtime

    kind = getattr(commands, name.title().replace("-", ""))
    argv = flags.gathered(argv, kind)
    with terminal.printing(), terminal.inert_complaints(argv):
        command = tyro.cli(kind, args=argv, prog=f"surefoot {name}", description=COMMANDS[name])
    given = {k: v for k, v in vars(command).items() if v is not None and k != "json"}
    runtime.share_gpu()
    with _unwinding_on_sigterm(), _prints_to_stderr(), explaining_memory():
        result = command.call(**given)
    with contextlib.suppress(SystemExit), terminal.printing():  # the status outlasts a reader
        if command.json:
            print(_as_json(result))
        else:
            command.show(result, terminal.console())
    return command.status(result)


def _as_json(result: object) -> str:
    """ASCII, which any encoding carries, with null for NaN and infinity."""
    import msgspec

    text = json.dumps(msgspec.to_builtins(result))
    return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2)
