"""An ensemble is a pool of checkpoints and a vote."""

from typing import Protocol

import numpy as np

from surefoot.core.arrays import Array, namespace
from surefoot.core.model import Model, static
from surefoot.core.networks import Actor, Pool
from surefoot.core.records import Choice


class Vote(Protocol):
    """Turns the members' proposals into one action for each observation."""

    def __call__(self, obs: Array, proposals: Array, allowed: Array) -> Choice:
        """`proposals` is (members, batch, action_width); `allowed` is (members, batch) or None."""
        ...


class Ensemble(Model):
    """A policy. `checkpoints` gives each member's index in its run."""

    pool: Pool
    vote: Vote
    checkpoints: tuple[int, ...] = static()

    def __call__(self, obs: Array, allowed: Array = None) -> Choice:
        return self.vote(obs, self.pool.propose(obs), allowed)


def highest(merit: Array, proposals: Array, allowed: Array) -> Choice:
    """The proposal of the allowed member with the highest merit. Ties go to the first."""
    xp = namespace(merit)
    if allowed is not None:
        merit = xp.where(allowed, merit, -xp.inf)
    member = xp.argmax(merit, axis=0)
    chosen = xp.arange(proposals.shape[0])[:, None] == member
    return Choice(xp.where(chosen[..., None], proposals, 0.0).sum(axis=0), member)


class Alone(Model):
    """The vote of a single policy. In a larger pool, the first allowed member acts."""

    def __call__(self, obs: Array, proposals: Array, allowed: Array) -> Choice:
        xp = namespace(obs)
        if allowed is None:
            return Choice(proposals[0, ...], xp.zeros_like(obs[:, 0], dtype=xp.int32))
        return highest(xp.zeros_like(proposals[..., 0]), proposals, allowed)


class Majority(Model):
    """ENDURE, Eq. 4: the discrete action that most members propose. Ties go to the first member."""

    def __call__(self, obs: Array, proposals: Array, allowed: Array) -> Choice:
        xp = namespace(obs)
        agree = proposals[:, None, :, 0] == proposals[None, :, :, 0]
        if allowed is not None:
            agree = agree & allowed[None, :, :]
        return highest(xp.sum(xp.astype(agree, xp.float32), axis=1), proposals, allowed)


class Average(Model):
    """ENDURE, Eq. 5: the mean of the members' continuous actions."""

    def __call__(self, obs: Array, proposals: Array, allowed: Array) -> Choice:
        xp = namespace(obs)
        blend = xp.zeros_like(obs[:, 0], dtype=xp.int32) - 1
        if allowed is None:
            return Choice(xp.mean(proposals, axis=0), blend)
        weight = xp.astype(allowed, xp.float32)[..., None]
        voters = xp.maximum(xp.sum(weight, axis=0), 1.0)
        return Choice(xp.sum(weight * proposals, axis=0) / voters, blend)


class Among(Model):
    """A vote that was fitted for `seats` members, held among those at `positions` alone."""

    vote: Vote
    positions: tuple[int, ...] = static()
    seats: int = static()

    def __post_init__(self) -> None:
        if not len(self.positions) <= self.seats <= 10_000:  # a run holds no more checkpoints
            raise ValueError(f"a vote cannot have {self.seats} seats")

    def __call__(self, obs: Array, proposals: Array, allowed: Array) -> Choice:
        xp = namespace(obs)
        sits = np.arange(self.seats)[:, None] == np.array(self.positions)
        sitter, taken = xp.asarray(sits.argmax(1)), xp.asarray(sits.any(1, keepdims=True))
        if allowed is not None:
            taken = taken & xp.take(allowed, sitter, axis=0)
        action, seat = self.vote(obs, xp.take(proposals, sitter, axis=0), taken)
        return Choice(action, xp.take(sitter, seat, axis=0))


def single(actor: Actor, checkpoint: int) -> Ensemble:
    """One checkpoint as a policy."""
    return Ensemble(Pool.of([actor]), Alone(), (checkpoint,))
