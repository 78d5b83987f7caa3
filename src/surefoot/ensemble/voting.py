"""An ensemble is a pool of checkpoints and a vote."""

from typing import Protocol

import equinox as eqx

from surefoot.core.arrays import Array, namespace
from surefoot.core.networks import Actor, Pool
from surefoot.core.records import Choice


class Vote(Protocol):
    """Turns the members' proposals into one action for each observation."""

    def __call__(self, obs: Array, proposals: Array, allowed: Array) -> Choice:
        """`proposals` is (members, batch, action_width); `allowed` is (members, batch) or None."""
        ...


class Ensemble(eqx.Module):
    """A policy. `checkpoints` gives each member's index in its run."""

    pool: Pool
    vote: Vote
    checkpoints: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, obs: Array, allowed: Array = None) -> Choice:
        return self.vote(obs, self.pool.propose(obs), allowed)


def highest(merit: Array, proposals: Array, allowed: Array) -> Choice:
    """The proposal of the allowed member with the highest merit. Ties go to the first."""
    xp = namespace(merit)
    if allowed is not None:
        merit = xp.where(allowed, merit, -xp.inf)
    member = xp.argmax(merit, axis=0)
    chosen = xp.arange(proposals.shape[0])[:, None] == member
    return Choice(xp.sum(xp.where(chosen[..., None], proposals, 0.0), axis=0), member)


class Alone(eqx.Module):
    """The vote of a single policy. In a larger pool, the first allowed member acts."""

    def __call__(self, obs: Array, proposals: Array, allowed: Array) -> Choice:
        xp = namespace(obs)
        if allowed is None:
            return Choice(proposals[0, ...], xp.zeros_like(obs[:, 0], dtype=xp.int32))
        return highest(xp.zeros_like(proposals[..., 0]), proposals, allowed)


def single(actor: Actor, checkpoint: int) -> Ensemble:
    """One checkpoint as a policy."""
    return Ensemble(Pool.of([actor]), Alone(), (checkpoint,))
