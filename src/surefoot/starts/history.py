"""What selectors may know about the run so far."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from surefoot.core.records import Origin, Transitions, join

_RECENT_NUMBERS = 300_000  # of observations; it bounds the cost of reading the recent rows


@dataclass
class Episode:
    """One training episode, or as much of it as has been run."""

    first_step: int
    chosen: bool
    length: int = 0
    total_reward: float = 0.0
    failed: bool = False
    terminated: bool = False
    ended: bool = False


class History:
    """Every episode's outcome, and the latest transitions. It depends on the log alone."""

    def __init__(self) -> None:
        self.steps = 0
        self.episodes: list[Episode] = []
        self.chosen_steps = 0
        self._pieces: deque[Transitions] = deque()
        self._held = self._room = 0

    def add(self, rows: Transitions) -> None:
        """Take in the log's next rows."""
        if not len(rows.obs):
            return
        firsts = np.union1d(0, np.flatnonzero(rows.origin))
        rewards = np.add.reduceat(rows.reward, firsts, dtype=np.float64).tolist()
        failures = np.logical_or.reduceat(rows.failed, firsts).tolist()
        lasts = [*firsts[1:].tolist(), len(rows.obs)]
        for first, last, reward, failed in zip(firsts, lasts, rewards, failures, strict=True):
            if origin := int(rows.origin[first]):
                self.episodes.append(Episode(self.steps + int(first), origin == Origin.CHOSEN))
            episode, length = self.episodes[-1], last - int(first)
            episode.length += length
            episode.total_reward += reward
            episode.failed |= failed
            episode.terminated = bool(rows.terminated[last - 1])
            episode.ended = episode.terminated or bool(rows.truncated[last - 1])
            self.chosen_steps += length * episode.chosen
        self.steps += len(rows.obs)
        self._room = min(10_000, max(1000, _RECENT_NUMBERS // rows.obs.shape[1]))
        self._pieces.append(rows)
        self._held += len(rows.obs)
        while self._held - len(self._pieces[0].obs) >= self._room:
            self._held -= len(self._pieces.popleft().obs)

    def recent(self) -> Transitions:
        """The latest rows of the log: up to 10,000, and fewer for wide observations."""
        rows = Transitions(*(column[-self._room :] for column in join(self._pieces)))
        self._pieces, self._held = deque([rows]), len(rows.obs)
        return rows
