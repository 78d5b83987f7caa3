"""What a run's manifest holds about its delivered policy, gathered by conditions."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from surefoot.core.conditions import NOISES
from surefoot.core.errors import BadFile
from surefoot.core.results import ALONE, Interval
from surefoot.core.settings import EvaluateSettings
from surefoot.core.statistics import rate_interval

if TYPE_CHECKING:
    from surefoot.runs.run import Run

Measured = Mapping[str, Any]
STRESS_PARTS = ("breaking_points", "test", "failures")
_ABOUT = 2.5  # times an ordinary level, within which the interval of a fragile kind ends
_OMITTED: dict[str, Any] = asdict(EvaluateSettings()) | {
    "perturb": [],
    "against": [],
    "failures": [],
    "noise": [],
}


@dataclass
class Tally:
    """All the distinct episodes under one set of conditions."""

    where: str  # such as " under delay:1", and empty for the task as it is
    ordinary: bool  # from own resets, and under nothing that training did not ask for
    sets: dict[object, Measured] = field(default_factory=dict)
    rivals: dict[str, Measured] = field(default_factory=dict)
    replayable: tuple[str, int] | None = None  # the source and number of one of its failures

    @property
    def largest(self) -> Measured:
        """The set with most episodes."""
        return max(self.sets.values(), key=lambda each: each["episodes"])

    @property
    def length(self) -> float:
        """The mean length of its episodes."""
        return self.largest["steps"] / self.largest["episodes"]

    @property
    def episodes(self) -> int:
        """How many there are. Copies of one count as one."""
        return sum(map(_distinct, self._counted))

    @property
    def failures(self) -> int:
        """How many of them failed."""
        return sum(round((s["failure_rate"] or 0) * _distinct(s)) for s in self._counted)

    @property
    def _counted(self) -> Iterable[Measured]:
        """Sets of copies that earned the same are of one and the same episode."""
        sets = self.sets.items()
        return {f"{s['mean_return']:g}" if s.get("identical") else k: s for k, s in sets}.values()

    @property
    def interval(self) -> Interval | None:
        """The failure rate's. It takes a failure rule, and episodes that differ."""
        if len(self.sets) == 1 or not self.largest["failure_interval"]:
            return self.largest["failure_interval"]
        return rate_interval(self.failures, self.episodes)


def _distinct(episodes: Measured) -> int:
    return 1 if episodes.get("identical") else episodes["episodes"]


class Evidence:
    """The fresh episodes and the tests that a run stores of the policy that it delivers."""

    def __init__(self, run: "Run") -> None:
        self.run, self.task, results = run, run.manifest.task, run.manifest.results
        self.has_rule = self.task.failure != "none"
        self.spec = gym.registry.get(self.task.name) if self.task.registered else None
        self.trained_under = under(asdict(run.trained_with))
        stress = results.get("stress")
        self.stress = stress if stress and self._is_delivered(stress["policy"]) else None
        self.searched, self.tested, self.listing = (
            stress_with(self.stress, p) for p in STRESS_PARTS
        )
        self.shown = results.get("shown")
        found: dict[str, Tally] = {}
        # One seed gives the same starts again, so only its largest set counts.
        for key, entry, row in sorted(self._sets(), key=lambda each: each[2]["episodes"]):
            harsh = " from wide starts" * (entry["starts"] == "uniform") + under(entry)
            where = self.length_of(entry) + harsh
            tally = found.setdefault(where, Tally(where, harsh in ("", self.trained_under)))
            tally.sets[key] = row
            tally.rivals |= {rival["name"]: rival for rival in entry["against"]}
            for index, failure in enumerate(entry["failures"] if row["failure_rate"] else ()):
                if not failure["perturb"] or harsh:
                    tally.replayable = key[0], index
                    break
        self.tallies = sorted(
            found.values(), key=lambda t: (t.where != self.trained_under, t.where)
        )
        self.usual = next((tally for tally in self.tallies if tally.ordinary), None)

    def length_of(self, entry: Measured) -> str:
        """A result's episode cap, where it is not the run's."""
        cap = entry.get("episode_cap") or self.task.episode_cap
        return f" of up to {cap:,} steps" * (cap != self.task.episode_cap)

    @property
    def rivals(self) -> dict[str, tuple[Measured, Tally]]:
        """Each other controller's episodes, under the most usual conditions that it ran in."""
        found: dict[str, tuple[Measured, Tally]] = {}
        for tally in sorted(self.tallies, key=lambda tally: not tally.ordinary):
            for name, rival in tally.rivals.items():
                found.setdefault(name, (rival, tally))
        return dict(sorted(found.items(), key=lambda each: each[0] != "random"))

    @property
    def tests(self) -> list[tuple[Measured, str]]:
        """The limits and verdicts of the tests by `stress` and in training, with conditions."""
        stress = self.tested or {}
        both = [
            (stress.get("test"), self.length_of(stress) + under(stress)),
            (self.shown, self.trained_under),
        ]
        return [(test, where) for test, where in both if test]

    @property
    def fragile(self) -> dict[str, float]:
        """The kinds that clearly break it by about an ordinary level, each with that level."""
        fragile = {}
        for kind, point in (self.searched["breaking_points"] if self.searched else {}).items():
            if 0 < (point["margin"] or 0) <= 1:
                ordinary = point["level"] / point["margin"]
                if (point["interval"][1] or math.inf) <= _ABOUT * ordinary:
                    fragile[kind] = ordinary
        return fragile

    @property
    def solved(self) -> float | None:
        """The return that the environment's makers count as solved, where it applies."""
        spec, usual = self.spec, self.usual
        same = (
            spec and usual and not usual.where and spec.max_episode_steps == self.task.episode_cap
        )
        return spec.reward_threshold if spec and same else None

    @property
    def ends_unexplained(self) -> bool:
        """Whether episodes end early, and neither a rule nor a limit says if that is good."""
        known = self.spec and str(self.spec.entry_point).startswith("gymnasium.envs.")
        early = self.usual and self.usual.length < self.task.episode_cap / 2
        return bool(early and not (self.has_rule or known or self.tests))

    def _is_delivered(self, policy: str | int) -> bool:
        return acting(self.run, policy) == acting(self.run)

    def _sets(self) -> Iterator[tuple[tuple[str, int], Measured, Measured]]:
        """What tells each set from a repeat, the settings that it ran under, and how it went."""
        if closing := self.run.manifest.results.get("closing"):
            yield ("train", 0), _OMITTED | closing, closing["delivered"]
        for stress in (self.searched, self.tested, self.listing, self.stress):
            if stress and stress["nominal"]:
                entry = _OMITTED | stress | {"perturb": []}
                yield ("stress", entry["seed"]), entry, stress["nominal"]
        for entry in evaluations(self.run):
            for row in (entry["noise"] or [entry]) if self._is_delivered(entry["policy"]) else ():
                noise = [f"{row['kind']}:{row['level']:g}"] if row.get("level") else []
                rivals = entry["against"] if row is (entry["noise"] or [entry])[0] else []
                own = {"perturb": [*entry["perturb"], *noise], "against": rivals}
                yield ("evaluate", entry["seed"]), {**entry, **own}, row


@contextmanager
def well_formed(run: "Run") -> Iterator[None]:
    """The manifest's schema leaves its results open, so their form shows only as they are read."""
    try:
        yield
    except (LookupError, ArithmeticError, TypeError, ValueError, AttributeError) as error:
        raise BadFile(
            f"The results in {run.path} have the wrong form ({error!r}). Restore it from a copy."
        ) from error


def evaluations(run: "Run") -> list[Measured]:
    """The results of `evaluate` that the run holds. Settings that they omit were the defaults."""
    return [_OMITTED | entry for entry in run.manifest.results.get("evaluations", [])]


def stress_with(stress: Measured | None, part: str) -> Any:
    """The stored result of `stress` if it has this part, or else the latest one that had it."""
    return stress and (stress if stress[part] else stress.get("earlier", {}).get(part))


def gains_by_failing(rival: Measured) -> bool:
    """Whether another controller's return says nothing, as its failures cut its costs short."""
    fails_more = (rival["failure_comparison"] or {}).get("verdict") == "better"
    return fails_more and rival["mean_return"] < 0 and rival["comparison"]["verdict"] != "better"


def under(entry: Measured) -> str:
    """The perturbations of some episodes, as the end of a sentence."""
    spreads = entry.get("noise_units") == "spread"
    specs = [s + " spreads" * (spreads and s.startswith(NOISES)) for s in entry.get("perturb", ())]
    return f" under {' and '.join(specs)}" if specs else ""


def acting(run: "Run", policy: str | int = "delivered") -> int | None:
    """The one checkpoint that acts for a policy's name, or None where several do."""
    summary = run.summary
    if policy == "delivered":
        policy = summary.get("delivered", "last")
    if policy == "ensemble":
        members = summary.get("members", ())
        alone = (summary.get("margin") or 0) >= ALONE
        return summary["favourite"] if alone else members[0] if len(members) == 1 else None
    count = summary["checkpoints"]
    return count - (not run.manifest.latest) if policy == "last" else int(policy) % count
