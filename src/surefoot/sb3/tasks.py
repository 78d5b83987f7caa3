"""Recognising a registered environment in the instance that an SB3 script made."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from surefoot.core.records import TaskRecord
from surefoot.core.spaces import Spaces
from surefoot.envs.checker import Checked
from surefoot.envs.inspection import TRANSPARENT
from surefoot.envs.simulator import Simulator

MONITORS = ("Monitor", "RecordEpisodeStatistics")


class Description(NamedTuple):
    """What a recorded run says about its environment."""

    record: TaskRecord
    variant: tuple[str, ...]
    spaces: Spaces
    settings: dict[str, Any]  # of its starts
    checked: Checked


def layers(printed: str) -> list[str]:
    """The wrappers of a printed environment, outermost first. Text is safe to ask a worker for."""
    return re.findall(r"<(\w+)(?=<[^<>]*[< ])", printed)


def is_transparent(printed: str) -> bool:
    """Whether the wrappers of a printed environment leave its task as it is."""
    return TRANSPARENT.issuperset(layers(printed))


def is_stock(spec: EnvSpec | None) -> bool:
    """Whether making `spec.id` gives the same simulator, whatever the time limit."""
    if spec is None or spec.id not in gym.registry:
        return False
    listed = gym.registry[spec.id]
    ours, theirs = (
        {name: repr(value) for name, value in side.kwargs.items() if name != "render_mode"}
        for side in (spec, listed)
    )
    return ours == theirs and not listed.additional_wrappers


def is_bare(simulator: Simulator) -> bool:
    """Whether the simulator is what an id makes, down to its time limit, or was named by one."""
    record = as_registered(simulator)
    return simulator.record.registered or (
        record.registered and record.episode_cap == gym.spec(record.name).max_episode_steps
    )


def as_registered(simulator: Simulator) -> TaskRecord:
    """The simulator's record, marked as registered if its id and its cap make it again."""
    spec = simulator.env.unwrapped.spec
    if spec and is_stock(spec) and is_transparent(str(simulator.env)) and not simulator.altered:
        return replace(simulator.record, name=spec.id, registered=True)
    return simulator.record
