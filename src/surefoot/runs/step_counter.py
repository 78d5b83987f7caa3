"""A count of simulator steps that survives SIGKILL."""

from pathlib import Path

import numpy as np

from surefoot.runs.files import write_atomically

_NAME = ".odometer"
_MOST_LOST = 10**9  # a larger gap is a damaged file


class StepCounter:
    """Steps taken, committed or not. The gap to the ledger is what a crash lost.

    It is one mapped integer, so counting a step costs no system call.
    """

    def __init__(self, folder: Path, ledger_total: int) -> None:
        write_atomically(folder / _NAME, np.array(ledger_total, "<i8").tobytes())
        self._cell = np.memmap(folder / _NAME, "<i8", "r+").view(np.ndarray)

    def add(self, steps: int) -> None:
        """Count steps."""
        self._cell[0] += steps

    def catch_up(self, ledger_total: int) -> None:
        """Take in steps that were entered in the ledger without passing through `add`."""
        self._cell[0] = max(self._cell[0], ledger_total)


def lost_steps(folder: Path, ledger_total: int) -> int:
    """How many steps were taken in `folder` that its ledger does not hold."""
    path = folder / _NAME
    if not path.is_file() or path.stat().st_size != 8:
        return 0
    gap = int.from_bytes(path.read_bytes(), "little") - ledger_total
    return gap if 0 < gap <= _MOST_LOST else 0


def forget_steps(folder: Path) -> None:
    """Remove the count, once the ledger has taken it in."""
    (folder / _NAME).unlink(missing_ok=True)
