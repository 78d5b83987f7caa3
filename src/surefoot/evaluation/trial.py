"""The episodes of one call of `stress`: which to play next, within a budget."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from surefoot.core.arrays import stream
from surefoot.core.breaking import Baseline, Scale, Search
from surefoot.core.conditions import Levels, parse_specs
from surefoot.core.errors import SurefootError
from surefoot.core.progress import Tell
from surefoot.core.records import Episodes, Starts, own_starts, take
from surefoot.core.results import BreakingPoint, LimitTest, Stressed
from surefoot.core.sequential import NO_EPISODES, SequentialTest
from surefoot.core.statistics import rival, summarise
from surefoot.core.stress_settings import StressSettings
from surefoot.evaluation.bench import Bench
from surefoot.evaluation.evaluate import MOST_EPISODES
from surefoot.evaluation.playing import OF_THE_PLANT, Failed, Job, Played, joined, levels_for
from surefoot.evaluation.scales import WITHOUT_UNITS, scale_of

_EFFORT = 400_000  # steps for one controller's breaking points, if each kind has had its fewest
_FEWEST, _MOST = 32, 200  # episodes of one kind
_FIRST = 16  # episodes of random actions, of the baseline and of the limits' first batch
_ROUND = 8  # episodes of one kind, at least
_PATIENCE = 10  # times the fewest episodes that can pass
_HOPELESS = 0.9  # a failure rate that leaves nothing to break
NOTHING = Played(NO_EPISODES, [])
_NO_STEPS = "The steps ran out. Allow more `steps`."
_NO_EFFECT = (
    "It changed nothing in any episode. Check that the simulator's `step` reads what `parameters` "
    "scales and `state_space` sets, and not a copy or a value derived from it."
)


class Trial:
    """One call's episodes. An episode begins only if the budget holds the longest possible."""

    def __init__(self, bench: Bench, asked: StressSettings, tell: Tell) -> None:
        self._bench, self._asked, self._tell = bench, asked, tell
        self._simulator, self._cap = bench.simulator, bench.simulator.record.episode_cap
        self._budget = (asked.steps or math.inf) - bench.overhead - self._simulator.steps

    def prepare(self, kinds: Sequence[str]) -> None:
        """Measure the units of the levels, and random actions."""
        if self._budget < 4 * self._cap:
            raise SurefootError(
                f"An episode may take {self._cap:,} steps, so `steps` must be at least "
                f"{(self._asked.steps or 0) - self._budget + 4 * self._cap:,}. Allow more, or "
                "lower `episode_cap`."
            )
        if set(kinds) - WITHOUT_UNITS:
            self._bench.measure_units(self._asked.noise_units, self._budget / 8)
        count = int(np.clip(self._room(self._budget) // 8, 1, _FIRST))
        self.random = self._bench.play([Job(1, self._starts(0, count))])[0].episodes

    def test_limits(self, together: Levels) -> tuple[LimitTest, Played]:
        """Play until the test decides. A batch ends where a pass first becomes possible."""
        asked, played = self._asked, NOTHING
        # Random actions may end an episode before it has cost much, so their pace counts too.
        returns = self.random.returns
        floor = np.minimum(returns, returns * self._cap / self.random.lengths).min()
        test = SequentialTest(asked.max_failure_rate, asked.min_return, floor)
        most = (
            MOST_EPISODES if asked.steps else np.clip(_PATIENCE * test.fewest, 1000, MOST_EPISODES)
        )
        while (result := test.judge(played.episodes))["verdict"] == "undecided":
            done, needed = result["episodes"], result["needed"]
            count = min(max(needed or 0, done // 16), max(2 * done, _FIRST), most - done)
            if needed is None or not (count := min(count, self._room(self._budget))):
                break
            self._tell("Episodes for the limits", done, min(done + max(needed, count), most))
            starts = self._starts(len(played.episodes.returns), count)
            (more,) = self._bench.play([Job(0, starts, levels_for(together, starts))])
            played = joined([played, more])
        self._tell("Episodes for the limits", result["episodes"], result["episodes"])
        return result, played

    def search(
        self, who: int, kinds: Sequence[str], nominal: Played, sharing: int
    ) -> tuple[Stressed, Episodes, list[Failed]]:
        """A controller's breaking points, its nominal episodes, and its failures, mildest first.

        `sharing` controllers, this one among them, are still to divide the steps.
        """
        bench, began = self._bench, self._bench.steps
        end = began + (self._budget - began) / sharing
        scales = {kind: scale_of(kind, self._simulator, bench.deviations) for kind in kinds}
        skipped = {kind: reason for kind, reason in scales.items() if isinstance(reason, str)}
        searches = {
            kind: Search(scale, stream(self._asked.seed, f"{kind} search"))
            for kind, scale in scales.items()
            if isinstance(scale, Scale)
        }
        done, room = len(nominal.episodes.returns), self._room(end)
        if (count := min(_FIRST - done, room, max(room // 4, 4))) > 0:
            nominal = joined([nominal, *bench.play([Job(who, self._starts(done, count))])])
        failed: dict[str, list[Failed]] = {kind: [] for kind in searches}
        baseline = self._baseline(nominal.episodes)
        while baseline and (jobs := self._round(who, searches, nominal, began, end)):
            results = dict(zip(jobs, bench.play([*jobs.values()]), strict=True))
            nominal = joined([nominal, results.pop("", NOTHING)])
            for kind, played in results.items():
                if played.error:
                    top = jobs[kind].levels[kind].max()
                    skipped[kind] = f"Its search ended at levels up to {top:g}, with {played.error}"
                    searches[kind].ended = True
                else:
                    searches[kind].add(jobs[kind].levels[kind], played.episodes)
                    failed[kind] += played.failed
            baseline = self._baseline(nominal.episodes) or baseline
            for kind in results.keys() - skipped.keys():
                searches[kind].fit(baseline)
        if kinds:
            self._tell(self._stage(who), bench.steps - began, bench.steps - began)
        points: dict[str, BreakingPoint] = {}
        for kind, search in searches.items():
            if kind in OF_THE_PLANT and _are_same(search.episodes, nominal.episodes):
                skipped.setdefault(kind, _NO_EFFECT)
            elif len(search.levels):
                points[kind] = search.result()
            elif baseline or not len(nominal.episodes.returns):
                skipped.setdefault(kind, _NO_STEPS)
            else:
                points[kind] = _already(nominal.episodes)
        has_rule, any_played = self._simulator.failure is not None, len(nominal.episodes.returns)
        stressed: Stressed = {
            "nominal": summarise(nominal.episodes, has_rule) if any_played else None,
            "breaking_points": dict(sorted(points.items(), key=lambda item: _weakness(item[1]))),
            "skipped": skipped,
        }

        def severity(each: Failed) -> float:
            ((kind, level),) = parse_specs(each.failure["perturb"])
            return level / searches[kind].scale.ordinary

        perturbed = sorted((each for own in failed.values() for each in own), key=severity)
        return stressed, nominal.episodes, [*nominal.failed, *perturbed]

    def _round(
        self, who: int, searches: Mapping[str, Search], nominal: Played, began: int, end: float
    ) -> dict[str, Job]:
        """The next jobs by kind, where "" is the baseline's. Each kind goes through one list."""
        done = {kind: len(s.levels) for kind, s in searches.items() if not s.settled}
        done = {kind: count for kind, count in done.items() if count < _MOST}
        if not done:
            return {}
        fewest, spent = min(done.values()), self._bench.steps - began
        lengths = [searches[kind].episodes.lengths for kind in done] + [nominal.episodes.lengths]
        cost = sum((own if len(own) else lengths[-1]).mean() for own in lengths)
        quick = self._simulator.jax_env and not self._bench.controllers[who].foreign
        effort = _EFFORT * (4 if quick else 1)
        affordable = max(int((effort - spent) / cost), _FEWEST - fewest)
        size = min(max(_ROUND, fewest // 2), affordable, _MOST - fewest)
        if size < _ROUND / 2:
            return {}
        expected = spent + cost * min(affordable, _MOST - fewest)
        self._tell(self._stage(who), spent, int(min(expected, end - began)))
        jobs, room = {}, self._room(end)
        for kind in sorted(done, key=done.__getitem__):
            if (count := min(size, room)) >= _ROUND / 2:
                levels = {kind: searches[kind].propose(count)}
                jobs[kind], room = (
                    Job(who, self._starts(done[kind], count), levels, True),
                    room - count,
                )
        paired = len(nominal.episodes.returns)
        if jobs and (count := min(max(done.values()) + size - paired, room)) > 0:
            jobs[""] = Job(who, self._starts(paired, count))
        return dict(sorted(jobs.items(), key=lambda item: item[0] not in ("", "physics")))

    def _baseline(self, nominal: Episodes) -> Baseline | None:
        """None where there is nothing to break: it always fails, or has no return to lose."""
        if not len(nominal.returns) or nominal.failed.mean() >= _HOPELESS:
            return None
        has_rule, gain = self._simulator.failure is not None, None
        comparison = rival("", nominal, self.random, False)["comparison"]
        too_few = min(len(nominal.returns), len(self.random.returns)) < _ROUND
        if comparison["verdict"] == "better" or too_few or not comparison["interval"]:
            gain = max(comparison["difference"] or 0, 0) or None
        return Baseline(nominal, gain, has_rule) if gain or has_rule else None

    def _stage(self, who: int) -> str:
        return "Steps for breaking points" + f" of {self._bench.controllers[who].name!r}" * bool(
            who
        )

    def _room(self, end: float) -> int:
        return int(min(max(end - self._bench.steps, 0) / self._cap, MOST_EPISODES))

    def _starts(self, first: int, count: int) -> Starts:
        starts = own_starts(first + count, 0, stream(self._asked.seed, "stress"))
        return take(starts, slice(first, None))


def _are_same(some: Episodes, others: Episodes) -> bool:
    """Whether all of `some` went as the first of `others` did."""
    count = len(some.returns)
    return count > 0 and all(map(np.array_equal, some, take(others, slice(count))))


def _already(nominal: Episodes) -> BreakingPoint:
    return {
        "status": "already",
        "level": 0.0,
        "interval": (0.0, 0.0),
        "cause": "failures" if nominal.failed.mean() >= _HOPELESS else "return",
        "margin": 0.0,
        "tried": (0.0, 0.0),
        "episodes": 0,
    }


def _weakness(point: BreakingPoint) -> float:
    return math.inf if point["margin"] is None else point["margin"]
