"""What the two drivers have in common."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax

from surefoot.core.arrays import Array
from surefoot.core.protocols import Learner
from surefoot.core.records import Starts, Transitions
from surefoot.learners.replay import Replay, Scales
from surefoot.training.plan import Block, Draws


class Learning(NamedTuple):
    """A learner's state, with its latest loss."""

    state: Any
    loss: Array


def learn(
    learner: Learner,
    replay: Replay,
    learning: Learning,
    ring: Array,
    taken: Array,
    updates: tuple[Array, Array],
    draws: Draws,
    scales: Scales,
) -> Learning:
    """Run a range of the block's updates, once `taken` steps are in the ring."""

    def update(index: Array, learning: Learning) -> Learning:
        batch = replay.sample(ring, draws.sampled[index], taken, scales)
        return Learning(*learner.update(learning.state, batch, draws.update_noise[index]))

    return jax.lax.fori_loop(*updates, update, learning)


class Driver(Protocol):
    """Steps simulators and updates learners, for one or more runs in lockstep: its lanes."""

    def begin(self, block: Block, draws: Sequence[Draws], scales: Sequence[Scales]) -> None:
        """Take up a block."""
        ...

    def advance(self, step: int, queues: Sequence[Starts], pause: Callable[[], bool]) -> None:
        """Go on from `step` until the block ends, a lane runs out of starts, or `pause()`."""
        ...

    def drain(self) -> list[Transitions]:
        """Each lane's steps since the last call. `origin` is 1 wherever a start was used."""
        ...

    def needs_start(self, lane: int) -> bool:
        """Whether the lane is between episodes."""
        ...

    def learning(self, lane: int) -> Learning:
        """The lane's learner, in NumPy arrays."""
        ...

    def memory(self, lane: int) -> Any:
        """The pytree from which the driver would go on with this lane."""
        ...
