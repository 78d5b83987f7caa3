"""The selection and the vote that the settings ask for, and candidate ensembles with that vote.

Candidates form one policy, so that the vote is fitted once and all are validated in one batch.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import SurefootError
from surefoot.core.imports import Functions, user_function
from surefoot.core.networks import Actor, Pool
from surefoot.core.spaces import Spaces
from surefoot.ensemble.critic_vote import fit_critic_vote
from surefoot.ensemble.endure.risk import RiskVote, fit_risk_vote
from surefoot.ensemble.endure.subsets import Subset
from surefoot.ensemble.voting import (
    Alone,
    Among,
    Average,
    CriticVote,
    Ensemble,
    Majority,
    OwnVote,
    Vote,
    VoteFunction,
)
from surefoot.runs.run import Run

RISK_VOTES = ("state-risk", "action-risk")
BLEND = -1  # in place of a checkpoint's index


class Recipe(NamedTuple):
    """A selection and a vote, by name."""

    selection: str
    vote: str


def recipe_of(settings: EnsembleSettings, has_failure_rule: bool) -> Recipe:
    """`auto` follows the method. With no failure to predict, the critic ranks by value."""
    paper = settings.ensemble == "paper"
    selection = "diversity" if paper else "all"
    vote = "action-risk" if paper and has_failure_rule else "critic"
    return Recipe(
        selection if settings.selection == "auto" else settings.selection,
        vote if settings.vote == "auto" else settings.vote,
    )


def check_recipe(
    settings: EnsembleSettings, spaces: Spaces, has_failure_rule: bool, functions: Functions
) -> None:
    """Refuse what cannot be built, before any step is spent."""
    if settings.ensemble == "none" and {settings.selection, settings.vote} != {"auto"}:
        raise SurefootError(
            "The method 'none' builds no ensemble, so it takes no `selection` or `vote`. "
            "Leave those out, or choose 'critic' or 'paper'."
        )
    recipe = recipe_of(settings, has_failure_rule)
    for role, name in recipe._asdict().items():
        if name == "custom":
            user_function(role, functions.get(role))
    if recipe.vote == "majority" and not spaces.discrete:
        raise SurefootError("Continuous actions have no majority. Use vote='average'.")
    if recipe.vote == "average" and spaces.discrete:
        raise SurefootError("Discrete actions have no average. Use vote='majority'.")
    if recipe.vote not in RISK_VOTES:
        return
    if not has_failure_rule:
        raise SurefootError(
            f"The {recipe.vote} vote predicts failure, and there is no failure rule. Declare one "
            "with failure='terminated' or a function (--failure), or use vote='critic'."
        )
    if settings.risk_model == "table":
        if any("float" in part.dtype for part in spaces.observation):
            raise SurefootError(
                "A risk table needs observations that are Discrete, or boxes of integers. "
                "Use risk_model='network'."
            )
        if recipe.vote == "action-risk" and (not spaces.discrete or spaces.action.factored):
            raise SurefootError(
                "A table cannot list continuous actions, or so many combinations of discrete ones. "
                "Use vote='state-risk', or a network."
            )


class CandidateEnsembles(NamedTuple):
    """An ensemble of everyone who is needed, and which of them each candidate allows."""

    everyone: Ensemble
    allowed: Array  # (members, candidates)

    def candidate(self, index: int) -> Ensemble:
        """One candidate alone. It acts exactly as it does among the others."""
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


def fit_candidates(
    run: Run,
    actors: Mapping[int, Actor],
    subsets: Sequence[Subset],
    name: str,
    settings: EnsembleSettings,
    seed: int,
    own_vote: VoteFunction | None = None,
) -> CandidateEnsembles:
    """Fit the vote called `name` for the members of `subsets`, and for no other checkpoint."""
    alone = all(len(subset) == 1 for subset in subsets)
    if name == "weights" and not alone:
        first = bool(run.trained_with.teacher_steps)  # its copy's weights are unlike the learner's
        related = ([i for i in subset if i >= first] or subset for subset in subsets)
        blends = Pool.of([weight_average([actors[i] for i in subset]) for subset in related])
        everyone = Ensemble(blends, Alone(), (BLEND,) * len(subsets))
        return CandidateEnsembles(everyone, np.eye(len(subsets), dtype=bool))
    members = tuple(sorted(set().union(*subsets)))
    pool = Pool.of([actors[member] for member in members])
    vote: Vote
    if name == "custom":
        vote = OwnVote(user_function("vote", own_vote), run.manifest.spaces.action.categories)
    elif alone:
        vote = Alone()
    elif name == "critic":
        vote = fit_critic_vote(run, pool, settings, stream(seed, "critic"))
    elif name in RISK_VOTES:
        vote = fit_risk_vote(run, members, name == "action-risk", settings, seed)
    else:
        vote = Majority() if name == "majority" else Average()
    allowed = np.column_stack([np.isin(members, subset) for subset in subsets])
    return CandidateEnsembles(Ensemble(pool, vote, members), allowed)


def weight_average(actors: Sequence[Actor]) -> Actor:
    """One policy with the mean of the members' weights and observation statistics."""
    stacks = Pool.of(actors).stacks
    if len(stacks) > 1:
        raise SurefootError(
            "These checkpoints differ in architecture, so their weights have no average. "
            "Use another `vote`."
        )
    return jax.tree.map(lambda leaf: leaf.mean(0), stacks[0])
