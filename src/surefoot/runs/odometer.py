"""A count of simulator steps that survives SIGKILL."""

from pathlib import Path

import numpy as np


class Odometer:
    """Steps taken, committed or not. The gap to the ledger is what a crash lost.

    It is one mapped integer, so counting a step costs no system call.
    """

    def __init__(self, folder: Path, ledger_total: int, fresh: bool) -> None:
        self._path = folder / ".odometer"
        if fresh or not self._path.is_file() or self._path.stat().st_size != 8:
            self._path.write_bytes(bytes(8))
        self._cell = np.memmap(self._path, np.int64, "r+").view(np.ndarray)
        self.lost = min(max(0, int(self._cell[0]) - ledger_total), 10**8)
        self._cell[0] = ledger_total + self.lost

    def add(self, steps: int) -> None:
        """Count steps."""
        self._cell[0] += steps
