"""From a CSV file's columns to episodes."""

from pathlib import Path

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile
from surefoot.core.records import Origin, Transitions, take, transitions
from surefoot.envs.simulator import Simulator
from surefoot.training.logged.columns import find_columns
from surefoot.training.logged.failures import fails_by_terminating, failures
from surefoot.training.logged.rows import (
    Place,
    check_finite,
    check_size,
    flat_observations,
    most_rows,
    policy_actions,
    refuse,
    with_mask,
)
from surefoot.training.logged.sheets import Kind, Sheet

_FLAGS = ("terminated", "truncated", "done", "failed")
_KINDS: dict[str, Kind] = {"reward": "number", "episode": "label", "step": "clock", "time": "clock"}
_LATE = 1.5  # times the usual interval, from which a row is missing


def read_csv(path: Path, simulator: Simulator) -> Transitions:
    """Its rows. Without next observations, those that no row follows may be dropped."""
    table, spaces = _Table(path, simulator), simulator.spaces
    layout, closing = table.layout, table.closing
    steps = np.flatnonzero(~closing)
    check_size(len(steps), spaces, path)
    values, place = table.pop(layout.obs)
    obs = flat_observations(values, spaces, place)
    values, place = table.pop(layout.action, steps)
    action = policy_actions(values, spaces, place)
    reward, place = table.pop([layout.single["reward"]], steps)
    check_finite(reward, place)
    flags = {name: table.flag(name) for name in _FLAGS if name in layout.single}
    if not flags.keys() & {"terminated", "done"} and fails_by_terminating(simulator):
        if "failed" not in flags:
            raise BadFile(
                f"{path} does not say where episodes terminate, which is how this task fails. "
                "Add a `terminated` column, even if it is FALSE throughout."
            )
        flags["terminated"] = flags["failed"]
    ended = np.zeros(len(obs), bool)
    for name in flags.keys() - {"failed"}:
        ended |= flags[name]
    origin = table.origins(ended)
    if layout.next_obs:
        values, place = table.pop(layout.next_obs)
        next_obs, has_next = flat_observations(values, spaces, place), np.ones(len(obs), bool)
        jumps = np.append(False, (obs[1:] != next_obs[:-1]).any(axis=1))
        origin[jumps & (origin == Origin.FOLLOWS)] = Origin.RESUMES
    else:
        has_next = np.append(origin[1:] == Origin.FOLLOWS, False)
        next_obs = obs[np.arange(len(obs)) + has_next]
    del values
    mask = next_mask = None
    if layout.mask:
        mask = spaces.encode_mask(table.flags(layout.mask).astype(np.float32))
        follows = np.append(origin[1:] == Origin.FOLLOWS, False)
        next_mask = np.where(follows[:, None], np.roll(mask, -1, axis=0), 1)
    obs, next_obs = with_mask(obs, spaces, mask), with_mask(next_obs, spaces, next_mask)
    if closing.any():
        obs, next_obs, has_next, origin = (c[steps] for c in (obs, next_obs, has_next, origin))
        flags = {name: flag[steps] for name, flag in flags.items()}
    terminated, truncated = _ends(flags, origin, simulator, table.place("done", steps))
    truncated[:-1] |= origin[1:] == Origin.OWN
    failed = flags.get("failed", np.zeros(len(obs), bool))
    rows = transitions(obs, action, reward[:, 0], next_obs, terminated, truncated, failed, origin)
    # A last step that terminates or fails is the one to learn from, even without its successor.
    kept = has_next | terminated | failed
    if not kept.all():
        rows.truncated[:-1] |= (~kept & rows.truncated & (origin == Origin.FOLLOWS))[1:]
        rows, has_next = take(rows, kept), has_next[kept]
        if not len(rows.obs):
            raise BadFile(
                f"In {path}, no row is followed by another of its episode. Add columns for the "
                "next observation, such as `next_obs_0`."
            )
    if "failed" in flags:
        return rows
    return rows._replace(failed=failures(rows, simulator, path, has_successor=has_next))


class _Table:
    """The columns that the task needs. Each is let go once it is used."""

    def __init__(self, path: Path, simulator: Simulator) -> None:
        self._sheet = Sheet(path, most_rows(simulator.spaces))
        self.layout = layout = find_columns(self._sheet.header, simulator, path)
        if "step" in layout.single:
            layout.single.pop("time", None)
        kinds: dict[int, Kind] = dict.fromkeys(
            layout.obs + layout.action + layout.next_obs, "number"
        )
        kinds |= dict.fromkeys(layout.mask, "flag")
        kinds |= {at: _KINDS.get(role, "flag") for role, at in layout.single.items()}
        self._numbers, self._columns = self._sheet.read(kinds)
        # Some loggers close an episode with a row that holds only its last observation.
        blank = [np.isnan(self._columns[at]) for at in (*layout.action, layout.single["reward"])]
        self.closing = np.all(blank, axis=0) & (not layout.next_obs)

    def _place(self, columns: list[int], rows: Array = slice(None)) -> Place:
        return lambda row, column: self._sheet.place(self._numbers[rows][row], columns[column])

    def place(self, role: str, rows: Array = slice(None)) -> Place:
        return self._place([self.layout.single.get(role, 0)], rows)

    def pop(self, columns: list[int], rows: Array = slice(None)) -> tuple[Array, Place]:
        values = np.empty((len(columns), len(self._numbers[rows])))
        for index, at in enumerate(columns):
            values[index] = self._columns.pop(at)[rows]
        return values.T, self._place(columns, rows)

    def _single(self, role: str) -> Array:
        values = self._columns.pop(self.layout.single[role])
        check_finite(values, self.place(role))
        return values

    def flags(self, columns: list[int]) -> Array:
        values, place = self.pop(columns)
        values[self.closing[:, None] & np.isnan(values)] = 0
        problem = "the value is empty, or neither true nor false. Write TRUE, FALSE, 1 or 0."
        refuse((values != 0) & (values != 1), place, lambda *_: problem)
        return values == 1

    def flag(self, role: str) -> Array:
        """A column of truth values. That of a closing row counts for the step before it."""
        flag = self.flags([self.layout.single[role]])[:, 0]
        flag[:-1] |= (flag & self.closing)[1:]
        return flag

    def origins(self, ended: Array) -> Array:
        """Where episodes begin. Rows that are missing or out of order are refused."""
        single, closing = self.layout.single, self.closing
        opens = np.append(True, ended[:-1]) & ~closing
        opens[1:] |= (closing & np.roll(ended, 1))[:-1]
        clock = next((role for role in ("step", "time") if role in single), None)
        ticks: Array = self._single(clock) if clock else None
        opens[0] = True
        if "episode" in single:
            labels = self._single("episode")
            opens |= (changes := np.diff(labels, prepend=-1) != 0)
            self._check_grouped(labels, changes, ended | closing)
        elif clock:
            opens[1:] |= (ticks[1:] < ticks[:-1]) & (ticks[1:] <= ticks[opens].min())
        stray = closing & (opens | ~np.append(opens[1:], True))
        problem = "the reward and the action are empty or NaN, but no episode ends there."
        refuse(stray, self.place("reward"), lambda *_: f"{problem} Put in the true numbers.")
        origin = np.where(opens, Origin.OWN, Origin.FOLLOWS).astype(np.int8)
        if clock:
            self._check_gaps(ticks, opens, clock)
            if clock == "step" and ticks[0] > ticks[opens].min():  # the log begins in an episode
                origin[0] = Origin.RESUMES
        return origin

    def _check_grouped(self, labels: Array, changes: Array, ended: Array) -> None:
        """An episode's name may come again once it has ended, as when logs were joined."""
        firsts = np.flatnonzero(changes)
        order = np.argsort(labels[firsts], kind="stable")
        unfinished = ~ended[np.append(firsts[1:], len(labels)) - 1][order]
        again = np.zeros(len(labels), bool)
        again[firsts[order][1:]] = (np.diff(labels[firsts][order]) == 0) & unfinished[:-1]
        problem = "an episode goes on after rows of another. Sort the rows by episode, then step."
        refuse(again, self.place("episode"), lambda *_: problem)

    def _check_gaps(self, ticks: Array, opens: Array, clock: str) -> None:
        intervals = np.diff(ticks, prepend=ticks[0])
        forward = intervals[~opens & (intervals > 0)]
        usual = np.quantile(forward, 0.5 * (clock == "time"), method="lower") if len(forward) else 1

        def problem(row: int, _: int) -> str:
            if intervals[row] <= 0:
                return (
                    f"the {clock} does not advance. Sort the rows and delete repeated ones, or "
                    f"rename the column if it is no {clock}."
                )
            return (
                f"there is a gap before this row: the {clock} advances by {intervals[row]:g}, and "
                f"elsewhere by {usual:g}. Restore the missing rows, or begin a new `episode` here."
            )

        refuse(
            ~opens & ((intervals <= 0) | (intervals > _LATE * usual)), self.place(clock), problem
        )


def _ends(
    flags: dict[str, Array], origin: Array, simulator: Simulator, place: Place
) -> tuple[Array, Array]:
    """`terminated` and `truncated`, from whichever of them and of `done` the file has."""
    never = np.zeros(len(origin), bool)
    done, truncated = flags.get("done", never), flags.get("truncated", never)
    if "terminated" in flags:
        return flags["terminated"], truncated | done
    if "truncated" not in flags and done.any():
        truncated = _timeouts(done & ~flags.get("failed", never), origin, simulator, place)
    return done & ~truncated, truncated.copy()


def _timeouts(done: Array, origin: Array, simulator: Simulator, place: Place) -> Array:
    """Which ends of a lone `done` are the time limit's. Signs of another limit are refused."""
    cap, rows = simulator.record.episode_cap, np.arange(len(done))
    first = np.maximum.accumulate(np.where(origin != Origin.FOLLOWS, rows, 0))
    lengths = np.where(done, rows - first + 1, 0)
    longest = lengths == lengths.max()
    shared = longest.sum() >= min(done.sum(), max(2, done.sum() / 10))
    doubts = {
        f"this episode is longer than the task's limit of {cap:,} steps": lengths > cap,
        "this episode's earlier rows are missing, so its length is unknown": (
            origin[first] == Origin.RESUMES
        ),
        f"no episode outlasts this one's {lengths.max():,} steps, though the task allows {cap:,}": (
            longest & shared & (lengths < cap)
        ),
    }
    for doubt, where in doubts.items():
        problem = (
            f"`done` may mean that the task ended or that time ran out, and {doubt}. Rename the "
            "column to `terminated` or `truncated` if all ends are of that kind, or give both."
        )
        refuse(done & where, place, lambda *_, problem=problem: problem)  # type: ignore[misc]
    return lengths == cap
