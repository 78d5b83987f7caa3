"""Several episodes stepped together: by a port all at once, or by copies of the real simulator."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.records import Starts
from surefoot.envs.ports import Port
from surefoot.envs.simulator import Outcome, Simulator

_PORT_LANES = 4096
_COPIES = 25  # more copies cost more to make than their shared policy call saves


class Fleet(Protocol):
    """Lanes that each hold one episode at a time."""

    size: int

    def reset(self, lanes: Array, starts: Starts) -> Array:
        """Begin episodes in some lanes, and return their observations."""
        ...

    def step(self, lanes: Array, actions: Array) -> Outcome:
        """Step some lanes, with actions in the environment's units."""
        ...

    def close(self) -> None:
        """Release whatever the fleet made."""
        ...


class PortFleet:
    """A port's episodes, in double precision like Gymnasium's."""

    def __init__(self, port: Port, fails: bool, size: int) -> None:
        self.size, self._port, self._fails = size, port, fails
        self._states = np.zeros((size, len(port.reset_low)))

    def reset(self, lanes: Array, starts: Starts) -> Array:
        self._states[lanes] = self._port.first_states(starts)
        return self._port.observe(self._states[lanes]).astype(np.float32)

    def step(self, lanes: Array, actions: Array) -> Outcome:
        states, reward, terminated = self._port.step(self._states[lanes], actions)
        self._states[lanes] = states
        obs = self._port.observe(states).astype(np.float32)
        return Outcome(obs, reward, terminated, False, terminated & self._fails)

    def close(self) -> None:
        pass


class SimulatorFleet:
    """The real simulator, and copies of it where copies are safe."""

    def __init__(self, simulator: Simulator, size: int) -> None:
        remake = simulator.remake
        copies = [replace(simulator, env=remake()) for _ in range(size - 1)] if remake else []
        self._simulators = [simulator, *copies]
        self.size = len(self._simulators)

    def reset(self, lanes: Array, starts: Starts) -> Array:
        rows = zip(lanes, starts.seed, starts.state, starts.chosen, strict=True)
        return np.array(
            [self._simulators[i].reset(seed, s if chosen else None) for i, seed, s, chosen in rows]
        )

    def step(self, lanes: Array, actions: Array) -> Outcome:
        each = actions.tolist() if actions.dtype.kind == "i" else actions
        outcomes = [self._simulators[i].step(a) for i, a in zip(lanes.tolist(), each, strict=True)]
        return Outcome(*map(np.array, zip(*outcomes, strict=True)))

    def close(self) -> None:
        for simulator in self._simulators[1:]:
            simulator.close()


def open_fleet(simulator: Simulator, episodes: int) -> Fleet:
    """The fastest way to run so many episodes of this simulator."""
    if simulator.port:
        return PortFleet(simulator.port, simulator.failure is not None, min(episodes, _PORT_LANES))
    return SimulatorFleet(simulator, min(episodes, _COPIES))
