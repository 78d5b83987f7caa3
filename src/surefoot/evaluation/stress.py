"""`surefoot.stress`: where a controller breaks, and whether it meets its limits."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from surefoot.core.arrays import stream
from surefoot.core.breaking import Baseline, Scale, Search
from surefoot.core.conditions import HIGHEST, NOISES, Levels, parse_perturb, parse_specs, spell
from surefoot.core.errors import SurefootError, explaining_memory, suggestion
from surefoot.core.options import parse
from surefoot.core.progress import Tell, progress_bar
from surefoot.core.protocols import FailureRule
from surefoot.core.records import Episodes, Starts, own_starts, take
from surefoot.core.results import BreakingPoint, LimitTest, Stress, Stressed
from surefoot.core.sequential import NO_EPISODES, SequentialTest
from surefoot.core.state_space import StateSpace
from surefoot.core.statistics import rival, summarise
from surefoot.core.stress_settings import StressSettings
from surefoot.ensemble.voting import VoteFunction
from surefoot.envs.copies import check_kinds
from surefoot.envs.perturbations import why_not
from surefoot.envs.physics import Parameters
from surefoot.envs.task import EnvLike, Task
from surefoot.evaluation.bench import Bench, simulator_for
from surefoot.evaluation.controllers import RANDOM, ControllerLike, controller_of, rivals_of
from surefoot.evaluation.evaluate import MOST_EPISODES, WITHOUT_UNITS
from surefoot.evaluation.filing import count_test_steps
from surefoot.evaluation.playing import Failed, Job, Played, joined, levels_for

ORDINARY = {
    "delay": 1,
    "physics": 0.1,
    "actuator": 0.1,
    "push": 0.2,
    "bias": 0.1,
    "gaussian": 0.1,  # the noises' are in deviations, and l2's is for each coordinate
    "linf": 0.2,
    "l2": 0.1,
    "l0": 0.01,
}
"""A level that a real machine may well have. Searches begin near it, and it ranks the kinds."""

_EFFORT = 400_000  # steps for one controller's breaking points, if each kind has had its fewest
_FEWEST, _MOST = 32, 200  # episodes of one kind
_FIRST = 16  # episodes of random actions, of the baseline and of the limits' first batch
_ROUND = 8  # episodes of one kind, at least
_PATIENCE = 10  # times the fewest episodes that can pass
_HOPELESS = 0.9  # a failure rate that leaves nothing to break
_NOTHING = Played(NO_EPISODES, [])
_NO_STEPS = "The steps ran out. Allow more `steps`."


@explaining_memory()
def stress(
    run: ControllerLike = None,
    *,
    against: ControllerLike | Sequence[ControllerLike] | Mapping[str, ControllerLike] = None,
    env: EnvLike | None = None,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    parameters: Parameters | Sequence[str] | str | None = None,
    vote: VoteFunction | str | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Stress:
    """Find each perturbation's breaking point, and test a failure rate or a return.

    The `"verdict"` is `passed`, `failed` or `undecided`. A controller that misses a limit passes
    at most 5% of the time.

    Args:
        run: The controller, as for `evaluate`. A delivered policy's result is kept in its run.
        against: Other controllers, whose breaking points are found in the same units.
        env: The environment, needed unless a run came from a registered id.
        failure: The failure rule, needed when the run's was a function.
        state_space: The state space, for pushes in a simulator of your own.
        parameters: What `physics` scales, in a simulator of your own.
        vote: The vote, needed when the run's was a function.
        progress: Show progress. By default, on a terminal alone.
        **settings: Any field of `surefoot.core.stress_settings.StressSettings`, such as
            `max_failure_rate`, `min_return`, the `perturb` that they hold under, or `steps`.
    """
    from loky import cpu_count

    run = settings.pop("policy", None) if run is None else run
    asked = parse(StressSettings, settings)
    together, kinds = parse_perturb(asked.perturb), _kinds(asked.kinds)
    limited = (asked.max_failure_rate, asked.min_return) != (None, None)
    if together and not limited:
        raise SurefootError(
            "`perturb` says what a limit must hold under. Give `max_failure_rate` or `min_return` "
            "with it, or measure those conditions with `evaluate`."
        )
    subject = controller_of(run, asked.policy, vote)
    rivals = [each for each in rivals_of(against) if each.policy != "random"]
    controllers = [subject, RANDOM, *rivals_of(rivals, ["random"])]
    task = Task(env, failure, state_space, asked.episode_cap, parameters)
    with simulator_for(subject.run, task, asked.compiled) as simulator:
        has_rule = simulator.failure is not None
        if asked.max_failure_rate is not None and not has_rule:
            raise SurefootError(
                f"{simulator.record.name} has no failure rule, so `max_failure_rate` cannot be "
                "tested. Say what failure is, as `failure` (--failure), or give `min_return`."
            )
        check_kinds([*together, *(kinds if len(kinds) < len(ORDINARY) else ())], simulator)
        processes = asked.n_envs or (cpu_count() if simulator.remake else 1)
        bench = Bench(simulator, controllers, processes, asked.n_envs is not None)
        with closing(bench), progress_bar(progress) as tell:
            trial = _Trial(bench, asked, tell)
            trial.prepare([*together, *kinds])
            test, tested = trial.test_limits(together) if limited else (None, _NOTHING)
            places = [0, *range(2, len(controllers))]
            found = [
                trial.search(who, kinds, _NOTHING if who or together else tested, len(places) - n)
                for n, who in enumerate(places)
            ]
    (own, nominal, failed), *rest = found
    others = dict(zip((each.name for each in controllers[2:]), rest, strict=True))
    compared = {"random": trial.random} | {name: theirs[1] for name, theirs in others.items()}
    failures, setup = bench.listed([*(tested.failed if together else ()), *failed])
    result: Stress = {
        "verdict": test["verdict"] if test else "undecided",
        "test": test,
        **own,
        "against": [
            rival(name, nominal, theirs, has_rule)
            for name, theirs in compared.items()
            if len(nominal.returns) and len(theirs.returns)
        ],
        "others": {name: theirs[0] for name, theirs in others.items()},
        "policy": subject.name if subject.policy is None else subject.policy,
        "perturb": spell(together),
        "noise_units": asked.noise_units,
        "seed": asked.seed,
        "env": simulator.record.name,
        "env_differs": simulator.differs,
        "episode_cap": simulator.record.episode_cap,
        "compiled": simulator.jax_env is not None,
        "steps": bench.steps,
        "failures": failures,
        "setup": setup,
    }
    if subject.run and not simulator.differs:
        kept = result if subject.policy == "delivered" else None
        count_test_steps(subject.run, simulator, bench.steps, bench.episodes, stress=kept)
    return result


def _kinds(given: Sequence[str]) -> list[str]:
    named = [kind.strip().lower() for each in given for kind in each.split(",")]
    for kind in named:
        if kind not in ORDINARY and named not in (["all"], ["none"]):
            raise SurefootError(
                f"There is no perturbation {kind!r}.{suggestion(kind, ORDINARY)} "
                f"`kinds` takes {', '.join(ORDINARY)}, or else all or none."
            )
    return [kind for kind in ORDINARY if {kind, "all"} & {*named}]


class _Trial:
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
        """Play until the test decides. No pass is possible inside a batch, so none is missed."""
        asked, played = self._asked, _NOTHING
        test = SequentialTest(asked.max_failure_rate, asked.min_return, self.random.returns.min())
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
        skipped = {kind: reason for kind in kinds if (reason := self._why_not(kind))}
        searches = {
            kind: Search(self._scale(kind), stream(self._asked.seed, f"{kind} search"))
            for kind in kinds
            if kind not in skipped
        }
        done, room = len(nominal.episodes.returns), self._room(end)
        if (count := min(_FIRST - done, room, max(room // 4, 4))) > 0:
            nominal = joined([nominal, *bench.play([Job(who, self._starts(done, count))])])
        failed: dict[str, list[Failed]] = {kind: [] for kind in searches}
        baseline = self._baseline(nominal.episodes)
        while baseline and (jobs := self._round(who, searches, nominal, began, end)):
            results = dict(zip(jobs, bench.play([*jobs.values()]), strict=True))
            nominal = joined([nominal, results.pop("", _NOTHING)])
            for kind, played in results.items():
                if played.error:
                    top = jobs[kind].levels[kind].max()
                    skipped[kind] = f"At levels up to {top:g}, an episode raised {played.error}"
                    del searches[kind]
                else:
                    searches[kind].add(jobs[kind].levels[kind], played.episodes)
                    failed[kind] += played.failed
            baseline = self._baseline(nominal.episodes) or baseline
            for kind in results.keys() & searches.keys():
                searches[kind].fit(baseline)
        if kinds:
            self._tell(self._stage(who), bench.steps - began, bench.steps - began)
        points: dict[str, BreakingPoint] = {}
        for kind, search in searches.items():
            if len(search.levels):
                points[kind] = search.result()
            elif baseline or not len(nominal.episodes.returns):
                skipped[kind] = _NO_STEPS
            else:
                points[kind] = _already(nominal.episodes)
        has_rule, any_played = self._simulator.failure is not None, len(nominal.episodes.returns)
        stressed: Stressed = {
            "nominal": summarise(nominal.episodes, has_rule) if any_played else None,
            "breaking_points": dict(sorted(points.items(), key=lambda item: _weakness(item[1]))),
            "skipped": skipped,
        }
        perturbed = sorted((each for own in failed.values() for each in own), key=self._severity)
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

    def _why_not(self, kind: str) -> str | None:
        units = self._bench.deviations
        if (reason := why_not(kind, self._simulator)) or kind in WITHOUT_UNITS or not units:
            return reason
        still = not (units.state if kind == "push" else self._spreads()).any()
        return "It is measured in deviations, and nothing was seen to vary." if still else None

    def _spreads(self) -> np.ndarray:
        assert self._bench.deviations is not None
        spreads = self._bench.deviations.obs[self._simulator.spaces.sensed]
        return spreads[spreads > 1e-6 * spreads.max()]

    def _scale(self, kind: str) -> Scale:
        ordinary, least = ORDINARY[kind], 1.0
        if kind == "delay":
            return Scale(1, 1, 32, whole=True)
        if kind in NOISES and kind != "l0":
            spreads = self._spreads() if self._asked.noise_units == "raw" else np.ones(1)
            typical = math.exp(np.log(spreads).mean())
            ordinary *= typical * (math.sqrt(len(self._spreads()) + 2) if kind == "l2" else 1)
            least = spreads.min() / typical
        return Scale(ordinary * least / 100, ordinary, min(ordinary * 100, HIGHEST[kind]))

    def _severity(self, failed: Failed) -> float:
        ((kind, level),) = parse_specs(failed.failure["perturb"])
        return level / self._scale(kind).ordinary

    def _stage(self, who: int) -> str:
        return "Steps for breaking points" + f" of {self._bench.controllers[who].name}" * bool(who)

    def _room(self, end: float) -> int:
        return int(min(max(end - self._bench.steps, 0) / self._cap, MOST_EPISODES))

    def _starts(self, first: int, count: int) -> Starts:
        starts = own_starts(first + count, 0, stream(self._asked.seed, "stress"))
        return take(starts, slice(first, None))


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
