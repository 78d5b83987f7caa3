"""JAX environments: Gymnasium's classic-control dynamics, over batches of states.

Training compiles them into its loop, and evaluation steps all its episodes at once with them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from surefoot.core.arrays import Array, States, clip, namespace
from surefoot.core.records import Starts

Step = tuple[Array, Array, Array]


class JaxEnv(Protocol):
    """A simulator as pure functions of states, for NumPy's arrays and for JAX's tracers."""

    @property
    def state_size(self) -> int:
        """The length of a state."""
        ...

    def first_states(self, starts: Starts) -> States:
        """The chosen states, and for the rest what a reset draws from the seed."""
        ...

    @property
    def observe(self) -> Callable[[States], Array]:
        """From states to flat observations."""
        ...

    def advance(self, states: States, actions: Array) -> tuple[States, Array, Array, Array, Array]:
        """The next states and rewards, and which steps terminated, were truncated and failed."""
        ...


class Classic(NamedTuple):
    """A deterministic `JaxEnv`, which fails by terminating. Actions are in its own units."""

    step: Callable[[Array, Array], Step]  # (states, actions) -> next states, rewards, terminated
    observe: Callable[[Array], Array]
    reset_low: tuple[float, ...]
    reset_high: tuple[float, ...]

    @property
    def state_size(self) -> int:
        return len(self.reset_low)

    def advance(self, states: States, actions: Array) -> tuple[States, Array, Array, Array, Array]:
        following, reward, terminated = self.step(states, actions)
        return following, reward, terminated, False, terminated

    def first_states(self, starts: Starts) -> Array:
        """The chosen states, and for the rest what Gymnasium's `reset` draws from the same seed."""
        states = np.zeros((len(starts.seed), len(self.reset_low)))
        for row, (seed, chosen) in enumerate(zip(starts.seed, starts.chosen, strict=True)):
            states[row] = starts.state[row] if chosen else self._reset(seed)
        return states

    def _reset(self, seed: int) -> Array:
        low, high = np.array(self.reset_low), np.array(self.reset_high)
        return low + (high - low) * np.random.default_rng(seed).random(len(low))


def _columns(*columns: Array) -> Array:
    return namespace(columns[0]).asarray(columns).T  # NumPy's `stack` takes four times as long


def _wrap(angle: Array) -> Array:
    return (angle + math.pi) % (2 * math.pi) - math.pi


def _unchanged(states: States) -> Array:
    return states


def cartpole_fallen(states: States) -> Array:
    """Whether the cart is off the track or the pole past 12 degrees."""
    return (abs(states[:, 0]) > 2.4) | (abs(states[:, 2]) > math.radians(12))


def _cartpole(states: States, actions: Array) -> Step:
    """Barto, Sutton and Anderson (1983), with explicit Euler steps."""
    xp = namespace(states)
    gravity, pole_mass, total_mass, half_length, dt = 9.8, 0.1, 1.1, 0.5, 0.02
    _, speed, angle, spin = states.T
    sin, cos = xp.sin(angle), xp.cos(angle)
    push = (20.0 * actions - 10.0 + pole_mass * half_length * spin**2 * sin) / total_mass
    inertia = half_length * (4 / 3 - pole_mass / total_mass * cos**2)
    spin_rate = (gravity * sin - cos * push) / inertia
    speed_rate = push - pole_mass * half_length / total_mass * spin_rate * cos
    following = states + dt * _columns(speed, speed_rate, spin, spin_rate)
    return following, xp.ones_like(speed), cartpole_fallen(following)


def _pendulum(states: States, actions: Array) -> Step:
    xp = namespace(states)
    (angle, spin), torque, dt = states.T, actions[:, 0], 0.05
    cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
    spin = clip(spin + dt * (15.0 * xp.sin(angle) + 3.0 * torque), -8.0, 8.0)
    return _columns(angle + dt * spin, spin), -cost, xp.zeros_like(cost, dtype=bool)


def _observe_pendulum(states: States) -> Array:
    xp = namespace(states)
    return _columns(xp.cos(states[:, 0]), xp.sin(states[:, 0]), states[:, 1])


def _drive(states: States, thrust: Array, goal: float) -> tuple[Array, Array]:
    """Moore's (1990) car, whose left wall stops it dead."""
    xp = namespace(states)
    position, speed = states.T
    speed = clip(speed + thrust - 0.0025 * xp.cos(3 * position), -0.07, 0.07)
    position = clip(position + speed, -1.2, 0.6)
    speed = xp.where(position <= -1.2, xp.maximum(speed, 0.0), speed)
    return _columns(position, speed), (position >= goal) & (speed >= 0)


def _mountain_car(states: States, actions: Array) -> Step:
    following, arrived = _drive(states, 0.001 * (actions - 1), goal=0.5)
    return following, -namespace(states).ones_like(states[:, 0]), arrived


def _continuous_car(states: States, actions: Array) -> Step:
    following, arrived = _drive(states, 0.0015 * actions[:, 0], goal=0.45)
    return following, 100.0 * arrived - 0.1 * actions[:, 0] ** 2, arrived


def acrobot_raised(states: States) -> Array:
    """Whether the tip is above the goal line."""
    xp = namespace(states)
    return -xp.cos(states[:, 0]) - xp.cos(states[:, 0] + states[:, 1]) > 1.0


def _acrobot_rates(states: States, torque: Array) -> Array:
    """Sutton and Barto's equations, with unit masses, lengths and inertias put in."""
    xp = namespace(states)
    upper, lower, upper_spin, lower_spin = states.T
    sin, cos = xp.sin(lower), xp.cos(lower)
    whole, coupling = 3.5 + cos, 1.25 + 0.5 * cos
    lower_pull = 4.9 * xp.sin(upper + lower)
    upper_pull = (
        14.7 * xp.sin(upper) + lower_pull - sin * lower_spin * (lower_spin / 2 + upper_spin)
    )
    drive = torque + coupling / whole * upper_pull - 0.5 * sin * upper_spin**2 - lower_pull
    lower_rate = drive / (1.25 - coupling**2 / whole)
    upper_rate = -(coupling * lower_rate + upper_pull) / whole
    return _columns(upper_spin, lower_spin, upper_rate, lower_rate)


def _acrobot(states: States, actions: Array) -> Step:
    torque, dt = actions - 1.0, 0.2
    first = _acrobot_rates(states, torque)
    second = _acrobot_rates(states + dt / 2 * first, torque)
    third = _acrobot_rates(states + dt / 2 * second, torque)
    fourth = _acrobot_rates(states + dt * third, torque)
    moved = states + dt / 6 * (first + 2 * second + 2 * third + fourth)
    following = _columns(
        _wrap(moved[:, 0]),
        _wrap(moved[:, 1]),
        clip(moved[:, 2], -4 * math.pi, 4 * math.pi),
        clip(moved[:, 3], -9 * math.pi, 9 * math.pi),
    )
    raised = acrobot_raised(following)
    return following, raised - 1.0, raised


def _observe_acrobot(states: States) -> Array:
    xp = namespace(states)
    upper, lower, *spins = states.T
    return _columns(xp.cos(upper), xp.sin(upper), xp.cos(lower), xp.sin(lower), *spins)


CARTPOLE = Classic(_cartpole, _unchanged, (-0.05,) * 4, (0.05,) * 4)
PENDULUM = Classic(_pendulum, _observe_pendulum, (-math.pi, -1.0), (math.pi, 1.0))
MOUNTAIN_CAR = Classic(_mountain_car, _unchanged, (-0.6, 0.0), (-0.4, 0.0))
CONTINUOUS_CAR = Classic(_continuous_car, _unchanged, (-0.6, 0.0), (-0.4, 0.0))
ACROBOT = Classic(_acrobot, _observe_acrobot, (-0.1,) * 4, (0.1,) * 4)
