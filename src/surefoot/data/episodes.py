"""The episodes among logged transitions: how each went, and which rows precede a failure."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.records import Origin, Transitions, join

_RECENT_NUMBERS = 300_000  # of observations; it bounds the cost of reading the recent rows


@dataclass(eq=False)
class Episode:
    """One training episode, or as much of it as has been run."""

    first_step: int
    chosen: bool
    length: int = 0
    total_reward: float = 0.0
    failed: bool = False
    terminated: bool = False
    ended: bool = False
    last_step: int = 0  # the row after its latest


def episode_metrics(ended: Sequence[Episode], has_failure_rule: bool) -> dict[str, float | None]:
    """How some training episodes went, as a checkpoint records it."""

    def mean(field: str) -> float | None:
        return float(np.mean([getattr(episode, field) for episode in ended])) if ended else None

    return {
        "episodes": float(len(ended)),
        "episode_return": mean("total_reward"),
        "episode_length": mean("length"),
        "failure_rate": mean("failed") if has_failure_rule else None,
        "chosen_share": mean("chosen"),
    }


def as_whole_episodes(
    stretches: Sequence[Episode], has_failure_rule: bool, cap: int
) -> dict[str, float | None]:
    """What whole episodes would give, at the rewards and the endings for each step of these."""
    if not stretches:
        return {}
    steps, reward, failures, endings = np.sum(
        [(e.length, e.total_reward, e.failed, e.terminated) for e in stretches], axis=0
    ).tolist()
    length = (1 - (1 - endings / steps) ** cap) * steps / endings if endings else cap
    return {
        "episode_return": reward / steps * length,
        "episode_length": float(length),
        "failure_rate": min(failures / steps * length, 1.0) if has_failure_rule else None,
    }


class History:
    """Every episode's outcome, and the latest transitions. It depends on the log alone."""

    def __init__(self) -> None:
        self.steps = 0
        self.episodes: list[Episode] = []  # in the order of their latest rows
        self._paused: dict[bytes, list[Episode]] = {}  # by the observation that they go on from
        self._next_obs = b""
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
                self._open(origin, self.steps + int(first), rows.obs[first].tobytes())
            episode, length = self.episodes[-1], last - int(first)
            episode.length += length
            episode.last_step, self._next_obs = self.steps + last, rows.next_obs[last - 1].tobytes()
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

    def _open(self, origin: int, step: int, obs: bytes) -> None:
        """Copies of a simulator take turns in the log, so an episode may be an earlier one."""
        episodes = self.episodes
        if episodes and not episodes[-1].ended:
            self._paused.setdefault(self._next_obs, []).append(episodes[-1])
        if origin != Origin.RESUMES or obs not in self._paused:
            episodes.append(Episode(step, origin == Origin.CHOSEN))
            return
        episode, *others = self._paused.pop(obs)
        if others:
            self._paused[obs] = others
        for index in reversed(range(len(episodes))):
            if episodes[index] is episode:
                del episodes[index]
                break
        episodes.append(episode)

    def ended_since(self, step: int) -> list[Episode]:
        """The episodes that ended after so many steps, newest first."""
        window = takewhile(lambda episode: episode.last_step > step, reversed(self.episodes))
        return [episode for episode in window if episode.ended]

    def recent(self) -> Transitions:
        """The latest rows of the log: up to 10,000, and fewer for wide observations."""
        rows = Transitions(*(column[-self._room :] for column in join(self._pieces)))
        self._pieces, self._held = deque([rows]), len(rows.obs)
        return rows


def risk_labels(log: Transitions, horizon: int) -> tuple[Array, Array]:
    """Whether failure follows each row within `horizon` steps, and whether that is known.

    It is unknown where a time limit, a break in the log or the log's end comes first.
    ENDURE, Eq. 7.
    """
    rows = np.arange(len(log.failed))
    closes = log.terminated | log.truncated | np.append(log.origin[1:] != Origin.FOLLOWS, True)
    end, failure = _next(closes), _next(log.failed)
    fails = (failure <= end) & (failure - rows < horizon)
    return fails, fails | (end - rows + 1 >= horizon) | log.terminated[end]


def _next(flags: Array) -> Array:
    """The first flagged row at or after each row; past the end where there is none."""
    flagged = np.where(flags, np.arange(len(flags)), len(flags))
    return np.minimum.accumulate(flagged[::-1])[::-1]
