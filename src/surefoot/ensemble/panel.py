"""Candidate subsets as one policy, so that a vote is fitted once and all are tried in one batch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import SurefootError
from surefoot.core.networks import Actor, Pool
from surefoot.ensemble.critic import CriticVote
from surefoot.ensemble.critic_fit import fit_critic_vote
from surefoot.ensemble.own import OwnVote, own_function
from surefoot.ensemble.recipe import RISK_VOTES
from surefoot.ensemble.risk_fit import fit_risk_vote
from surefoot.ensemble.risk_models import RiskVote
from surefoot.ensemble.selection import Subset
from surefoot.ensemble.voting import Alone, Among, Average, Ensemble, Majority, Vote
from surefoot.runs.run import Run

BLEND = -1  # in place of a checkpoint's index


class Panel(NamedTuple):
    """An ensemble of everyone who is needed, and which of them each candidate allows."""

    everyone: Ensemble
    allowed: Array  # (members, candidates)

    def candidate(self, index: int) -> Ensemble:
        """One candidate alone. It acts exactly as it does in the panel."""
        pool, vote = self.everyone.pool, self.everyone.vote
        positions = tuple(np.flatnonzero(self.allowed[:, index]).tolist())
        if len(positions) == len(pool):
            return self.everyone
        if isinstance(vote, RiskVote):
            vote = RiskVote(vote.model.of(positions))
        elif isinstance(vote, CriticVote):
            vote = Among(vote, positions, len(pool))
        actors = pool.actors()
        checkpoints = tuple(self.everyone.checkpoints[i] for i in positions)
        return Ensemble(Pool.of([actors[i] for i in positions]), vote, checkpoints)


def seat(
    run: Run,
    actors: Mapping[int, Actor],
    subsets: Sequence[Subset],
    name: str,
    settings: EnsembleSettings,
    seed: int,
) -> Panel:
    """Fit the vote called `name` for the members of `subsets`, and for no other checkpoint."""
    alone = all(len(subset) == 1 for subset in subsets)
    if name == "weights" and not alone:
        blends = Pool.of([weight_average([actors[i] for i in subset]) for subset in subsets])
        everyone = Ensemble(blends, Alone(), (BLEND,) * len(subsets))
        return Panel(everyone, np.eye(len(subsets), dtype=bool))
    members = tuple(sorted(set().union(*subsets)))
    pool = Pool.of([actors[member] for member in members])
    vote: Vote
    if name == "custom":
        vote = OwnVote(own_function("vote"), run.manifest.spaces.action.categories)
    elif alone:
        vote = Alone()
    elif name == "critic":
        vote = fit_critic_vote(run, pool, settings, stream(seed, "critic"))
    elif name in RISK_VOTES:
        vote = fit_risk_vote(run, members, name == "action-risk", settings, seed)
    else:
        vote = Majority() if name == "majority" else Average()
    allowed = np.column_stack([np.isin(members, subset) for subset in subsets])
    return Panel(Ensemble(pool, vote, members), allowed)


def weight_average(actors: Sequence[Actor]) -> Actor:
    """One policy with the mean of the members' weights and observation statistics."""
    stacks = Pool.of(actors).stacks
    if len(stacks) > 1:
        raise SurefootError(
            "These checkpoints differ in architecture, so their weights have no average. "
            "Use another `vote`."
        )
    return jax.tree.map(lambda leaf: leaf.mean(0), stacks[0])
