"""What every source's rows go through: checks, Surefoot's units, and what only policies see."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import BadFile
from surefoot.core.parts import Part
from surefoot.core.records import Origin, Transitions
from surefoot.core.spaces import Spaces
from surefoot.envs.simulator import Simulator

MAX_ROWS = 10_000_000
MAX_NUMBERS = 1_000_000_000  # in observations, their successors and actions: 4 GB
_ROUNDING = 1e-4  # of a policy unit, by which a printed action may pass its bound
_LARGEST = 3e38  # that float32 holds

Place = Callable[[int, int], str]  # names a row and a column as the source's user knows them


def most_rows(spaces: Spaces) -> int:
    """How many rows of a task may be read."""
    return min(MAX_ROWS, MAX_NUMBERS // (2 * spaces.obs_size + spaces.action_width))


def check_size(rows: int, spaces: Spaces, name: object) -> None:
    """Refuse a source that is empty, or past the limit."""
    if not rows:
        raise BadFile(f"{name} holds no transitions. Name one that does, or leave it out.")
    if rows > most_rows(spaces):
        raise BadFile(
            f"{name} is past the limit of {most_rows(spaces):,} rows for this task. "
            "Pass a part of it."
        )


def width(part: Part) -> int:
    """How many numbers a part has as the environment gives it, where a Discrete is one."""
    return math.prod(part.shape)


def check_task(name: object, task: str | None, theirs: Spaces, simulator: Simulator) -> None:
    """Refuse a source with other spaces, or from another registered task than the simulator's."""
    ours, spec = simulator.spaces, simulator.base.spec
    if task and spec and task != spec.name:
        raise BadFile(
            f"{name} was logged on {task}, but the task is {spec.name}. Pass its own data."
        )
    for role, there, here in (
        ("observations", theirs.observation, ours.observation),
        ("actions", [theirs.action], [ours.action]),
    ):
        if sorted(map(_described, there)) != sorted(map(_described, here)):
            listed = (", ".join(map(_described, side)) for side in (there, here))
            raise BadFile(
                "{} does not fit the task: its {} are {}, and the task's are {}. Pass data that "
                "was logged with the same wrappers.".format(name, role, *listed)
            )


def _described(part: Part) -> str:
    kind = f"Box{part.shape}"
    if part.nvec:
        kind = f"MultiDiscrete({list(part.nvec)}{f', start={part.starts}' * any(part.starts)})"
    elif part.categories:
        kind = f"Discrete({part.categories}{f', start={part.start}' * bool(part.start)})"
    return "".join(f"[{key!r}] " for key in part.path) + kind


def refuse(bad: Array, place: Place, problem: Callable[[int, int], str]) -> None:
    """Name the first bad cell of a table or a column, if it has one."""
    if bad.any():
        bad = bad.reshape(len(bad), -1)
        row, column = divmod(int(bad.argmax()), bad.shape[1])
        more = np.count_nonzero(bad.any(axis=1)) - 1
        others = f" Further rows like it: {more:,}." * bool(more)
        raise BadFile(f"{place(row, column)}: {problem(row, column)}{others}")


def check_finite(values: Array, place: Place) -> None:
    """Refuse NaN, and what float32 would make infinite."""
    table = values.reshape(len(values), -1)

    def problem(row: int, column: int) -> str:
        value = table[row, column]
        found = "is empty or NaN" if np.isnan(value) else f"is {value:g}, which is too large"
        return f"the value {found}. Put in the true number, or leave the row out."

    refuse(~((table < _LARGEST) & (table > -_LARGEST)), place, problem)


def _check_choices(values: Array, part: Part, place: Place) -> None:
    first, last = part.span
    refuse(
        (values < first) | (values > last) | (values != np.round(values)),
        place,
        lambda row, column: (
            f"{values[row, column]:g} is out of range. The task takes whole numbers from "
            f"{first[column]} to {last[column]}."
        ),
    )


def flat_observations(values: Array, spaces: Spaces, place: Place) -> Array:
    """The sensed part of flat observations, from a table of the environment's own numbers."""
    check_finite(values, place)
    blocks, first = [], 0
    for part in spaces.observation:
        block = values[:, first : first + width(part)]
        if part.categories:
            _check_choices(block, part, lambda row, i, at=first: place(row, at + i))  # type: ignore[misc]
        alone = replace(part, path=())
        blocks.append(alone.flatten(block.reshape(-1, *part.shape), np.float32, strict=True)[0])
        first += width(part)
    return blocks[0] if len(blocks) == 1 else np.hstack(blocks)


def policy_actions(values: Array, spaces: Spaces, place: Place) -> Array:
    """Actions in policy units, from a table of the environment's own."""
    check_finite(values, place)
    if spaces.discrete:
        _check_choices(values, spaces.action, place)
        return spaces.from_env(values)
    low, high = np.array([spaces.action.low, spaces.action.high])
    slack = _ROUNDING * spaces.action_unit + 1e-7 * np.maximum(abs(low), abs(high))
    refuse(
        (values < low - slack) | (values > high + slack),
        place,
        lambda row, column: (
            f"the action {values[row, column]:.7g} is out of range. The task takes "
            f"{low[column]:.7g} to {high[column]:.7g}. Log what the plant was given, in the "
            "environment's units, after any clipping."
        ),
    )
    return np.clip(spaces.from_env(np.clip(values, low, high)), *spaces.action_bounds)


def with_mask(sensed: Array, spaces: Spaces, mask: Array = None) -> Array:
    """Observations with the mask that they hold, or else `mask`, or one that allows everything."""
    if not spaces.masked:
        return sensed
    if spaces.mask_part:
        mask = spaces.read_mask(spaces.block(sensed, spaces.mask_part), len(sensed))
    elif mask is None:
        mask = np.ones((len(sensed), spaces.mask_size), np.float32)
    # After an episode's end a mask may allow nothing, and no value could be taken there.
    return np.hstack([sensed, np.where(spaces.leaves_a_choice(mask)[:, None], mask, 1)])


def completed(rows: Transitions, spaces: Spaces) -> Transitions:
    """Rows with the recent actions, which go between what was sensed and any mask."""
    rows = rows._replace(reward=rows.reward.astype(np.float32))
    if not spaces.recent_actions:
        return rows
    edge = np.count_nonzero(spaces.sensed)
    obs, next_obs = (
        np.hstack([side[:, :edge], recent, side[:, edge:]])
        for side, recent in zip(
            (rows.obs, rows.next_obs), _recent_actions(rows, spaces), strict=True
        )
    )
    return rows._replace(obs=obs, next_obs=next_obs)


def _recent_actions(rows: Transitions, spaces: Spaces) -> tuple[Array, Array]:
    """Those before each step and after it. They are zero at an episode's start, or a break."""
    before = np.zeros((len(rows.obs), spaces.recent_size), np.float32)
    for _ in range(spaces.recent_actions):  # each pass reaches one step further back
        before = np.roll(spaces.recent_after(before, rows.action), 1, axis=0)
        before[rows.origin != Origin.FOLLOWS] = 0
    return before, spaces.recent_after(before, rows.action)
