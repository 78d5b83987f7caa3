"""Figures from fresh episodes, within a budget of steps. All are test steps."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.ensemble_settings import EnsembleSettings
from surefoot.core.errors import SurefootError
from surefoot.core.networks import Pool
from surefoot.core.options import parse
from surefoot.core.protocols import Policy
from surefoot.core.records import Episodes, Starts, Transitions, join, take
from surefoot.core.report_settings import ReportSettings
from surefoot.core.statistics import summarise
from surefoot.ensemble.build import perturb_as_trained
from surefoot.ensemble.candidates import fit_candidates
from surefoot.ensemble.delivery import stored_policy
from surefoot.ensemble.voting import Alone, Ensemble
from surefoot.envs.rollouts import can_start_wide, draw_starts, rollout
from surefoot.envs.simulator import Simulator
from surefoot.report.maps import Plane
from surefoot.report.schema import Figure, Series
from surefoot.report.stored_figures import (
    TRAIL,
    Source,
    evenly,
    logged_failure,
    measured,
    risk_trail,
)
from surefoot.runs.verdict.evidence import under

_CHECKPOINTS, _STARTS, _SHORTEST = 20, 200, 10


class FreshEpisodes:
    """Runs one run's episodes, and keeps count of them."""

    def __init__(self, source: Source, simulator: Simulator, settings: ReportSettings) -> None:
        self._source, self._run = source, source.run
        self._simulator, self._settings = simulator, settings
        self.failing: Array = None  # the last observations of an episode that failed
        self.steps = self.resets = 0

    def learning_curves(self, _: Source) -> Iterator[Figure]:
        """Single checkpoints and the ensemble, all from the same starts."""
        run, count = self._run, self._settings.episodes
        entries = run.manifest.checkpoints
        if not entries:
            raise SurefootError("The run has no checkpoint yet.")
        singles = evenly(len(entries), _CHECKPOINTS).tolist()
        # Each ensemble is named by its newest checkpoint. The last is the stored one.
        newest = evenly(len(entries), self._settings.refits + 2)[1:].tolist() or [0]
        newest = (newest if run.rows else newest[-1:]) if run.manifest.policy else []
        share = self._settings.steps * (3 if self._simulator.failure else 5) // 5
        starts = self._starts(count, share // (len(singles) + len(newest)), wide=False)
        pool = Ensemble(Pool.of([run.actor(index) for index in singles]), Alone(), tuple(singles))
        allowed = np.repeat(np.eye(len(singles), dtype=bool), count, axis=1)
        batch = self._play(pool, join([starts] * len(singles)), allowed=allowed)
        each = [take(batch, slice(i * count, (i + 1) * count)) for i in range(len(singles))]
        series = [self._curve("single checkpoints", singles, each)]
        note = f"{count} fresh episodes {self._length(starts)} for each point, with 95% intervals."
        try:
            ensembles = [*map(self._refitted, newest[:-1]), stored_policy(run, "ensemble")]
        except SurefootError as error:
            note += f" The ensemble is left out: {error}" * bool(newest)
        else:
            played = [self._play(ensemble.without_idle_members(), starts) for ensemble in ensembles]
            series.append(self._curve("ensemble", newest, played))
            note += " Earlier ensembles hold every checkpoint up to then." * (len(newest) > 1)
        yield Figure("Learning curves", "lines", "training step", "mean return", series, note=note)

    def failure_map(self, source: Source) -> Iterator[Figure]:
        """The wide starts from which the delivered policy fails."""
        visited = self._run.visited_states(self._simulator.state_space, self._settings.seed)
        wide, left = can_start_wide(self._simulator, visited), self._settings.steps - self.steps
        count = min(_STARTS, max(left // (5 * _SHORTEST), 1))
        starts = self._starts(count, left, wide, visited)
        trails = np.zeros((count, TRAIL, self._simulator.spaces.obs_size), np.float32)
        first_obs, ages = np.zeros_like(trails[:, 0]), np.zeros(count, int)
        alive = np.ones(count, bool)

        def watch(episodes: Array, rows: Transitions) -> None:
            new, going = ages[episodes] == 0, episodes[alive[episodes]]
            first_obs[episodes[new]] = rows.obs[new]
            trails[going, ages[going] % TRAIL] = rows.obs[alive[episodes]]
            ages[going] += 1
            alive[episodes] &= ~rows.failed

        failed = self._play(stored_policy(self._run), starts, watch=watch).failed
        if failed.any():
            longest = np.argmax(ages * failed)
            self.failing = trails[longest, np.arange(ages[longest])[-TRAIL:] % TRAIL]
        places, noun = (starts.state, "state") if wide else (first_obs, "observation")
        plane = Plane.choose(places, failed, source.axes, noun)
        series = [plane.series("survived", places[~failed]), plane.series("failed", places[failed])]
        note = (
            f"The delivered policy failed in {failed.sum()} of {count} episodes "
            f"{self._length(starts)} from {'wide starts' if wide else 'own resets'}."
            + " Some wide starts may be past saving."
            * bool(wide and failed.any())
        )
        yield Figure("Starts from which it fails", "scatter", *plane.labels, series, note=note)

    def failing_episode(self, source: Source) -> Iterator[Figure]:
        """Risk along one of the map's failures, or else along one from the log."""
        if self.failing is None:
            yield from logged_failure(source)
        else:
            note = "The longest of the delivered policy's fresh episodes that failed."
            yield risk_trail(self._run, self.failing, note)

    def _starts(self, count: int, budget: int, wide: bool, visited: Array = ()) -> Starts:
        """Episodes are cut so that they fit the budget."""
        cap = self._simulator.record.episode_cap
        if budget // count < min(cap, _SHORTEST):
            raise SurefootError("The report's budget cannot hold the episodes. Raise --steps.")
        perturb_as_trained(self._simulator, self._run)
        rng = stream(self._settings.seed, "report", wide)
        starts = draw_starts(self._simulator, count, rng, wide, visited)
        return starts.cut_at(min(cap, budget // count))

    def _length(self, starts: Starts) -> str:
        whole = starts.cut[0] == self._simulator.record.episode_cap
        where = under(dataclasses.asdict(self._run.trained_with))
        return f"{'of up to' if whole else 'cut at'} {starts.cut[0]:,} steps{where}"

    def _play(self, policy: Policy, starts: Starts, **options: Any) -> Episodes:
        episodes = rollout(self._simulator, policy, starts, **options)
        self.steps += int(episodes.lengths.sum())
        self.resets += len(starts.seed)
        return episodes

    def _curve(self, name: str, indices: list[int], each: list[Episodes]) -> Series:
        steps = [self._run.manifest.checkpoints[index].step for index in indices]
        return measured(name, steps, [summarise(episodes, False) for episodes in each])

    def _refitted(self, newest: int) -> Ensemble:
        """The run's vote, fitted on the checkpoints and log that existed at an earlier one."""
        manifest = self._run.manifest
        earlier = self._run.until(manifest.checkpoints[newest].step)
        names = (field.name for field in dataclasses.fields(EnsembleSettings))
        settings = parse(EnsembleSettings, {name: manifest.settings.get(name) for name in names})
        actors, vote = dict(enumerate(earlier.actors())), manifest.results["ensemble"]["vote"]
        return fit_candidates(
            earlier, actors, [tuple(actors)], vote, settings, self._settings.seed
        ).everyone
