"""ENDURE's gridworld (Figs. 3 and 4). The paper gives no map, so this one is ours."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.errors import SurefootError
from surefoot.core.state_space import StateSpace

_MAP = (  # the top row first. F: forest, T: trap, G: goal
    "FFF...G",
    "FF.....",
    "F......",
    ".......",
    "....T.T",
    ".......",
    "..T.T..",
)
SIDE = len(_MAP)
TIME_LIMIT = 200
PENALTY = -100.0
_MOVES = np.array([(0, 1), (-1, 0), (0, -1), (1, 0)])  # up, left, down, right
_LAIR_CORNER, _LAIR_SIDE = np.array((3, 0)), 4
_MONSTER_HOME = (1, 1)  # within its lair


class Gridworld(gym.Env):
    """Reach the goal from the bottom-left corner, past traps, a forest and a monster.

    A state is the agent's x and y, each monster's x and y within its lair, and the time.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}
    monsters: tuple[str, ...] = ("monster",)
    corners: dict[str, tuple[int, ...]] = {"left": (0,)}

    def __init__(self, start: str | None = None, render_mode: str | None = None) -> None:
        start = start or next(iter(self.corners))
        if start not in self.corners:
            raise SurefootError(f"`start` cannot be {start!r}. Use {' or '.join(self.corners)}.")
        self.render_mode, self._start_columns = render_mode, self.corners[start]
        self.width = SIDE * len(self.monsters)
        rows = [(row + row[::-1])[: self.width] for row in _MAP]
        self.terrain = np.array([list(row) for row in reversed(rows)]).T  # by x, y
        self.action_space = gym.spaces.Discrete(len(_MOVES))
        self.observation_space = gym.spaces.Dict(
            {"agent": gym.spaces.Discrete(self.width * SIDE)}
            | {name: gym.spaces.Discrete(_LAIR_SIDE**2) for name in self.monsters}
        )
        low, high = self.start_states([(0, 0), (self.width - 1, SIDE - 1)])
        self.state = low
        self.state_space = StateSpace(
            get=lambda env: env.state,
            set=lambda env, state: env.set_state(state),
            low=low,
            high=high,
            observe=self.observe,
            valid=self.playable,
            integer=True,
        )

    @staticmethod
    def failure_rule(
        obs: Any, action: Any, reward: float, next_obs: Any, terminated: bool, info: Any
    ) -> bool:
        """A trap, the monster, or running out of time."""
        return reward == PENALTY

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, int], dict[str, Any]]:
        """Begin in a bottom corner."""
        super().reset(seed=seed)
        column = self.np_random.choice(self._start_columns)
        return self.set_state(self.start_states([(column, 0)])[0]), {}

    def step(self, action: Any) -> tuple[dict[str, int], float, bool, bool, dict[str, Any]]:
        """Move up (0), left (1), down (2) or right (3). Running out of time terminates."""
        if action not in range(len(_MOVES)):
            raise SurefootError(f"The action cannot be {action!r}. Use 0, 1, 2 or 3.")
        (state,), (reward,), (ended,) = self.advance(self.state[None], np.array([action], int))
        return self.set_state(state), float(reward), bool(ended), False, {}

    def render(self) -> Any:
        """The map as text, with the agent as A and monsters as M."""
        if self.render_mode is None:
            return None
        marks = self.terrain.copy()
        for side, inside in enumerate(self.state[2:-1].reshape(-1, 2)):
            x, y = inside + _LAIR_CORNER
            marks[-1 - x if side else x, y] = "M"
        marks[tuple(self.state[:2])] = "A"
        return as_text(marks)

    def set_state(self, state: Array) -> dict[str, int]:
        """Go to a state, and return its observation."""
        self.state = np.array(state, int)
        return {name: int(part[0]) for name, part in self.observe(self.state[None]).items()}

    def start_states(self, cells: Sequence[Sequence[int]]) -> Array:
        """The states in which an episode begins at the given cells."""
        return np.array([(*cell, *_MONSTER_HOME * len(self.monsters), 0) for cell in cells])

    def observe(self, states: Array) -> dict[str, Array]:
        """The cells of the agent and of each monster, by number. Time is not observed."""
        cells = states[:, :-1].astype(int).reshape(len(states), -1, 2)
        lairs = {name: cells[:, i] @ (_LAIR_SIDE, 1) for i, name in enumerate(self.monsters, 1)}
        return {"agent": cells[:, 0] @ (SIDE, 1), **lairs}

    def playable(self, states: Array) -> Array:
        """Which states have not already ended the episode."""
        states = states.astype(int)
        ground = self.terrain[states[:, 0], states[:, 1]]
        return (ground != "T") & (ground != "G") & ~self._caught(states)

    def advance(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        """The dynamics, over a batch: next states, rewards, and whether each episode ended."""
        agent = np.clip(states[:, :2] + _MOVES[actions], 0, (self.width - 1, SIDE - 1))
        seen, monsters = self._from_lairs(agent), states[:, 2:-1].reshape(len(states), -1, 2)
        chases = ((seen >= 0) & (seen < _LAIR_SIDE)).all(-1, keepdims=True)
        gap = seen - monsters
        longer_way = abs(gap).argmax(-1, keepdims=True) == (0, 1)
        monsters = monsters + np.sign(gap) * (chases & longer_way)
        following = np.column_stack([agent, monsters.reshape(len(states), -1), states[:, -1] + 1])
        ground = self.terrain[agent[:, 0], agent[:, 1]]
        arrived = ground == "G"
        late = following[:, -1] >= TIME_LIMIT
        lost = ~arrived & ((ground == "T") | self._caught(following) | late)
        reward = np.select([arrived, lost, ground == "F"], [100.0, PENALTY, -5.0], -1.0)
        return following, reward, arrived | lost

    def every_state(self) -> Array:
        """All arrangements of agent and monsters at time 0, in the order of `numbers`."""
        return np.indices((*self._extent, 1)).reshape(len(self._extent) + 1, -1).T

    def numbers(self, states: Array) -> Array:
        """Each state's row in `every_state`."""
        return np.ravel_multi_index(tuple(states[:, :-1].T), self._extent)

    @property
    def _extent(self) -> tuple[int, ...]:
        return self.width, SIDE, *(_LAIR_SIDE,) * (2 * len(self.monsters))

    def _from_lairs(self, agent: Array) -> Array:
        """The agent's cell in each lair's own coordinates: (batch, monsters, 2)."""
        mirrored = agent * (-1, 1) + (self.width - 1, 0)
        return np.stack([agent, mirrored][: len(self.monsters)], axis=1) - _LAIR_CORNER

    def _caught(self, states: Array) -> Array:
        gap = self._from_lairs(states[:, :2]) - states[:, 2:-1].reshape(len(states), -1, 2)
        return (abs(gap).sum(-1) <= 1).any(-1)


class MirroredGridworld(Gridworld):
    """The gridworld beside its mirror image. `start` is `"either"`, `"left"` or `"right"`."""

    monsters = ("monster", "mirrored_monster")
    corners = {"either": (0, 2 * SIDE - 1), "left": (0,), "right": (2 * SIDE - 1,)}


def as_text(marks: Array) -> str:
    """Characters indexed by x and y, with the top row first."""
    return "\n".join("".join(row) for row in marks.T[::-1])
