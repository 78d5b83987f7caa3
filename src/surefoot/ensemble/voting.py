"""An ensemble is a pool of checkpoints and a vote."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Protocol

import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerMember, Proposals, namespace, sigmoid
from surefoot.core.errors import SurefootError
from surefoot.core.networks import Actor, Pool
from surefoot.core.pytrees import Model, static
from surefoot.core.records import Choice
from surefoot.models.ope import Critic

VoteFunction = Callable[[Obs, Proposals], Actions]
"""A user's own vote: `(obs, proposals) -> actions`."""


class Vote(Protocol):
    """Turns the members' proposals into one action for each observation."""

    def __call__(self, obs: Obs, proposals: Proposals, allowed: PerMember) -> Choice:
        """`allowed` limits who may act, unless it is None."""
        ...


class Ensemble(Model):
    """A policy. `checkpoints` gives each member's index in its run."""

    pool: Pool
    vote: Vote
    checkpoints: tuple[int, ...] = static()
    stored_as = "ensemble pool vote checkpoints"

    def __call__(self, obs: Obs, allowed: PerMember = None) -> Choice:
        return self.vote(obs, self.pool.propose(obs), allowed)

    def without_idle_members(self) -> "Ensemble":
        """The favourite alone, where only a veto could let another member act."""
        if not isinstance(self.vote, CriticVote) or self.vote.margin is not None:
            return self
        return single(
            self.pool.actors()[self.vote.favourite], self.checkpoints[self.vote.favourite]
        )


def highest(merit: PerMember, proposals: Proposals, allowed: PerMember) -> Choice:
    """The proposal of the allowed member with the highest merit. Ties go to the first."""
    xp = namespace(merit)
    if allowed is not None:
        merit = xp.where(allowed, merit, -xp.inf)
    member = xp.argmax(merit, axis=0)
    chosen = xp.arange(proposals.shape[0])[:, None] == member
    return Choice(xp.where(chosen[..., None], proposals, 0.0).sum(axis=0), member)


class Alone(Model):
    """The vote of a single policy. In a larger pool, the first allowed member acts."""

    stored_as = "alone"

    def __call__(self, obs: Obs, proposals: Proposals, allowed: PerMember) -> Choice:
        xp = namespace(obs)
        if allowed is None:
            return Choice(proposals[0, ...], xp.zeros_like(obs[:, 0], dtype=xp.int32))
        return highest(xp.zeros_like(proposals[..., 0]), proposals, allowed)


class Majority(Model):
    """ENDURE, Eq. 4: the discrete action that most members propose. Ties go to the first member."""

    stored_as = "majority"

    def __call__(self, obs: Obs, proposals: Proposals, allowed: PerMember) -> Choice:
        xp = namespace(obs)
        agree = proposals[:, None, :, 0] == proposals[None, :, :, 0]
        if allowed is not None:
            agree = agree & allowed[None, :, :]
        return highest(xp.sum(xp.astype(agree, xp.float32), axis=1), proposals, allowed)


class Average(Model):
    """ENDURE, Eq. 5: the mean of the members' continuous actions."""

    stored_as = "average"

    def __call__(self, obs: Obs, proposals: Proposals, allowed: PerMember) -> Choice:
        xp = namespace(obs)
        blend = xp.zeros_like(obs[:, 0], dtype=xp.int32) - 1
        if allowed is None:
            return Choice(xp.mean(proposals, axis=0), blend)
        weight = xp.astype(allowed, xp.float32)[..., None]
        voters = xp.maximum(xp.sum(weight, axis=0), 1.0)
        return Choice(xp.sum(weight * proposals, axis=0) / voters, blend)


class CriticVote(Model):
    """Generalised policy improvement over the checkpoints, with risk before value.

    Among the members within `tolerance` of the lowest risk, the one of highest value acts. The
    `favourite` gives way only to one that is safer, or more valuable, by `margin`.
    """

    critic: Critic
    favourite: int = static()
    margin: float | None = static()  # with None, it gives way only to a veto
    tolerance: float = static()  # 1 ranks by value alone
    model_based: bool = static(default=False)  # a model of the log chose the favourite
    stored_as = "critic-vote critic favourite margin tolerance model_based"

    @cached_property
    def _bonus(self) -> Annotated[Array, "members 1"]:
        bonus = np.zeros((self.critic.heads, 1), np.float32)
        bonus[self.favourite] = np.inf if self.margin is None else self.margin
        return bonus

    def judge(self, obs: Obs, proposals: Proposals) -> tuple[PerMember, PerMember]:
        """Each member's risk logit and value of its own proposal."""
        logit, value = self.critic(obs, namespace(obs).permute_dims(proposals, (1, 0, 2)))
        return logit.T, value.T

    def __call__(self, obs: Obs, proposals: Proposals, allowed: PerMember) -> Choice:
        xp, (logit, value) = namespace(obs), self.judge(obs, proposals)
        risk, bonus = sigmoid(logit), xp.asarray(self._bonus)
        lowest = (risk if allowed is None else xp.where(allowed, risk, xp.inf)).min(axis=0)
        safe = risk - bonus <= lowest + self.tolerance
        return highest(value + bonus, proposals, safe if allowed is None else safe & allowed)


class Among(Model):
    """A vote that was fitted for so many `members`, held among those at `positions` alone."""

    vote: Vote
    positions: tuple[int, ...] = static()
    members: int = static()
    stored_as = "among vote positions members"

    def __post_init__(self) -> None:
        if not len(self.positions) <= self.members <= 10_000:  # a run holds no more checkpoints
            raise ValueError(f"a vote cannot have {self.members} members")

    def __call__(self, obs: Obs, proposals: Proposals, allowed: PerMember) -> Choice:
        xp = namespace(obs)
        same = np.arange(self.members)[:, None] == np.array(self.positions)
        place, present = xp.asarray(same.argmax(1)), xp.asarray(same.any(1, keepdims=True))
        if allowed is not None:
            present = present & xp.take(allowed, place, axis=0)
        action, member = self.vote(obs, xp.take(proposals, place, axis=0), present)
        return Choice(action, xp.take(place, member, axis=0))


def single(actor: Actor, checkpoint: int) -> Ensemble:
    """One checkpoint as a policy."""
    return Ensemble(Pool.of([actor]), Alone(), (checkpoint,))


class OwnVote(Model):
    """A user's function as a vote. It sees the proposals of allowed members alone."""

    function: Any = static()  # None in a stored run
    categories: int = static()
    stored_as = "custom-vote function categories"

    def __call__(self, obs: Obs, proposals: Proposals, allowed: PerMember) -> Choice:
        if allowed is None:
            action, allowed = self._ask(obs, proposals), True
        else:
            action = proposals[0].copy()
            patterns, group = np.unique(allowed.T, axis=0, return_inverse=True)
            for index in np.flatnonzero(patterns.any(1)):
                rows = group.ravel() == index
                action[rows] = self._ask(obs[rows], proposals[patterns[index]][:, rows])
        proposed = (proposals == action).all(-1) & allowed
        return Choice(action, np.where(proposed.any(0), proposed.argmax(0), -1))

    def _ask(self, obs: Obs, proposals: Proposals) -> Array:
        answer = self.function(obs.copy(), proposals.copy())
        if getattr(answer, "shape", None) != proposals.shape[1:]:
            raise SurefootError(
                f"The vote gave {getattr(answer, 'shape', type(answer).__name__)} for proposals of "
                f"shape {proposals.shape}. It must return an array of shape {proposals.shape[1:]}."
            )
        action = np.asarray(answer, np.float32)
        if self.categories:
            valid = action == np.clip(np.round(action), 0, self.categories - 1)
            units = "an action's index, from 0"
        else:
            valid, units = np.abs(action) <= 1 + 1e-5, "between -1 and 1"
        if not valid.all():
            raise SurefootError(
                f"The vote gave the action {action[~valid][0]:g}. "
                f"Like a proposal, it must be {units}."
            )
        return action
