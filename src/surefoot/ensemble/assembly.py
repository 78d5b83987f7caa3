"""From a run's checkpoints to one ensemble: select subsets, fit their vote, validate them."""

import math
from functools import cached_property

import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import SurefootError
from surefoot.core.imports import Functions
from surefoot.core.networks import Actor
from surefoot.core.results import ALONE, Built
from surefoot.ensemble.candidates import RISK_VOTES, CandidateEnsembles, fit_candidates, recipe_of
from surefoot.ensemble.diversity import diversity_matrix, rank_subsets, subset_diversity
from surefoot.ensemble.endure.subsets import (
    Subset,
    affordable,
    by_logged_return,
    checked_subsets,
    random_subsets,
    validate,
)
from surefoot.ensemble.voting import CriticVote, Ensemble
from surefoot.envs.simulator import Simulator
from surefoot.runs.merge import sound_actors
from surefoot.runs.writer import RunWriter

NO_SUBSETS: Built = {"subsets_ranked": 0, "subsets_validated": 0, "validation_steps": 0}


class Assembly:
    """One building of an ensemble, which validates for at most `budget` steps."""

    def __init__(
        self,
        writer: RunWriter,
        settings: EnsembleSettings,
        simulator: Simulator | None,
        budget: float,
        seed: int,
        functions: Functions,
    ) -> None:
        self._functions = functions
        self._writer, self._run, self._settings = writer, writer.run, settings
        self._simulator, self._budget, self._seed = simulator, budget, seed
        self._recipe = recipe_of(settings, self._run.manifest.task.failure != "none")
        self._actors = self._usable_actors()
        selection, vote = self._recipe
        self._facts: Built = {"selection": selection, "vote": vote, **NO_SUBSETS, "subsets": []}

    def build(self) -> tuple[Ensemble, Built]:
        """The ensemble, and what the run's summary says of it."""
        subsets = self._select()
        known = [tuple(row["members"]) for row in self._facts["subsets"]]
        tried = 0 if subsets[0] in known else self._affordable(len(subsets))
        candidates = self._fit(subsets[: max(tried, 1)], self._recipe.vote)
        best = self._validate(candidates, subsets[:tried], keep=1)[0] if tried else 0
        if isinstance(vote := candidates.everyone.vote, CriticVote):
            favourite = candidates.everyone.checkpoints[vote.favourite]
            self._facts["favourite"] = None if vote.margin == 0 else favourite
            self._facts["margin"] = ALONE if vote.margin is None else vote.margin
            self._facts["rehearsed"] = vote.model_based
        return candidates.candidate(best), self._facts | {"members": list(subsets[best])}

    def _usable_actors(self) -> dict[int, Actor]:
        run, (selection, vote) = self._run, self._recipe
        actors = sound_actors(run, self._writer.note)
        if selection != "diversity" and vote not in RISK_VOTES:
            return actors
        owns = np.diff(run.windows).ravel() > 0
        if bare := [index for index in actors if not owns[index]]:
            if len(bare) == len(actors):
                raise SurefootError(
                    f"{run.path} holds no transition log, which diversity and risk are learned "
                    "from. Use the full run, or selection='best' with a majority or average vote."
                )
            self._writer.note(f"Checkpoints {bare} own no logged step, and were left out.")
        return {index: actor for index, actor in actors.items() if owns[index]}

    @cached_property
    def _pairs(self) -> Array:
        return diversity_matrix(self._run)

    def _select(self) -> list[Subset]:
        usable, selection = list(self._actors), self._recipe.selection
        if selection == "all":
            return [tuple(usable)]
        count, size = self._settings.validated_subsets, self._settings.ensemble_size
        if size > len(usable):
            size = len(usable)
            self._writer.note(f"The ensemble's size was capped at the {size} usable checkpoints.")
        if selection == "best":
            return [self._best(usable, size)]
        if selection == "random":
            return random_subsets(usable, size, count, stream(self._seed, "subsets"))
        if selection == "custom":
            answer = self._functions["selection"](self._run, list(usable), size)
            return checked_subsets(answer, usable, count)
        ranking = rank_subsets(self._pairs[np.ix_(usable, usable)], size, count)
        self._facts["subsets_ranked"] = ranking.scored
        if not ranking.exact:
            self._writer.note(
                f"There are too many subsets of {size} among {len(usable)} checkpoints to rank "
                "them all. A beam search found diverse ones, and may have missed the most diverse."
            )
        return [tuple(usable[position] for position in row) for row in ranking.subsets]

    def _best(self, usable: list[int], size: int) -> Subset:
        ranked = by_logged_return(self._run, usable)
        if size < len(usable) and (tried := self._affordable(len(usable))) > size:
            singles: list[Subset] = [(index,) for index in ranked[:tried]]
            candidates = self._fit(singles, "majority")
            ranked = [ranked[i] for i in self._validate(candidates, singles, keep=size)]
        return tuple(sorted(ranked[:size]))

    def _fit(self, subsets: list[Subset], vote: str) -> CandidateEnsembles:
        settings, own = self._settings, self._functions.get("vote")
        return fit_candidates(self._run, self._actors, subsets, vote, settings, self._seed, own)

    def _affordable(self, count: int) -> int:
        if self._simulator is None:
            return 0
        tried = affordable(count, self._budget, self._simulator.record.episode_cap, self._settings)
        if count > max(tried, 1):
            self._writer.note(
                f"The budget could validate {tried} of {count} candidates, in the order that the "
                "selection gave. Raise `validation_steps`."
            )
        return tried

    def _validate(
        self, candidates: CandidateEnsembles, subsets: list[Subset], keep: int
    ) -> list[int]:
        assert self._simulator is not None
        rng = stream(self._seed, "validation")
        result = validate(self._simulator, *candidates, self._settings, self._budget, rng, keep)
        self._budget -= result.steps
        self._writer.count("validation", result.steps, resets=result.episodes.sum())
        if result.cut:
            self._writer.note(
                f"The budget cut validation episodes short, at {result.cut:,} steps or more. "
                "Raise `validation_steps` for whole ones."
            )
        self._facts["validation_steps"] += result.steps
        self._facts["subsets_validated"] += len(subsets)
        for subset, mean, episodes in zip(subsets, result.returns, result.episodes, strict=True):
            diversity = subset_diversity(self._pairs, subset)
            self._facts["subsets"].append(
                {
                    "members": list(subset),
                    "diversity": None if math.isnan(diversity) else diversity,
                    "return": float(mean),
                    "episodes": int(episodes),
                }
            )
        return result.order.tolist()
