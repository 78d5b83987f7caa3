"""The evidence in words: failures, return, the weakest perturbation and any sequential test."""

from surefoot.core.conditions import NOISES
from surefoot.core.wording import counted, estimate, number, percent
from surefoot.runs.verdict.evidence import Evidence, Measured, Tally, gains_by_failing

MEANINGS = {
    "better": "clearly better",
    "worse": "clearly worse",
    "undecided": "not clearly different",
}
_MOST_CONDITIONS = 3


def findings(evidence: Evidence) -> dict[str, str]:
    """Each finding by its label, in the order in which they are shown."""
    found = {
        "Failures": _failures(evidence),
        "Return": _returns(evidence),
        "Weakest": _weakest(evidence),
    }
    if evidence.tested:
        found["Test"] = _test(*evidence.tests[0])
    if evidence.shown:
        found["In training"] = _shown(evidence, evidence.shown)
    return found


def failed_in(tally: Tally) -> str:
    """So many of so many episodes."""
    total = counted(tally.episodes, "fresh episode")
    return f"{tally.failures:,} of {total}{tally.where}"


def limits(test: Measured) -> str:
    """What a sequential test asks for."""
    rate, least = test["max_failure_rate"], test["min_return"]
    asked = [] if rate is None else [f"at most {100 * rate:g}% failures"]
    return " and ".join(asked + ([] if least is None else [f"a return of at least {least:,g}"]))


def rival_name(name: str) -> str:
    """Another controller, as a sentence names it."""
    return {"random": "random actions", "teacher": "its teacher"}.get(name, name)


def unit(kind: str, result: Measured) -> str:
    """What a perturbation's level counts."""
    if kind == "delay":
        return "steps"
    in_spreads = kind in NOISES and kind != "l0" and result["noise_units"] == "spread"
    return "deviations" if in_spreads or kind in ("bias", "push") else ""


def breaking_level(point: Measured) -> str:
    """A breaking point with its interval, or the side of all that was tried on which it lies."""
    (low, high), (least, most) = point["interval"], point["tried"]
    if point["status"] == "found":
        end = "or more" if high is None else f"to {level_text(high)}"
        return level_text(point["level"]) + f" ({level_text(low)} {end})" * (low != high)
    if point["status"] == "never":
        return f"over {level_text(most)}" + f" ({level_text(low)} or more)" * (low < most)
    return f"{level_text(least)} or less" if point["status"] == "below" else "already"


def level_text(level: float) -> str:
    """A perturbation's level, to two digits."""
    return f"{float(f'{level:.2g}'):g}"


def _failures(evidence: Evidence) -> str:
    if not evidence.has_rule:
        return "Unknown: there is no failure rule."
    usual = evidence.usual
    said = [
        _bounded(evidence, usual)
        if usual
        else "Unknown: no fresh episodes have run from its own resets."
    ]
    others = [tally for tally in evidence.tallies if tally is not usual and tally.failures]
    others.sort(key=lambda tally: (not tally.ordinary, -tally.failures / tally.episodes))
    if others:
        more = len(others) - _MOST_CONDITIONS
        rest = [f"and under {counted(more, 'more condition')}"] * (more > 0)
        said.append(f"Also {'; '.join([*map(failed_in, others[:_MOST_CONDITIONS]), *rest])}.")
    return " ".join(said)


def _bounded(evidence: Evidence, tally: Tally) -> str:
    if (interval := tally.interval) is None:
        copies = f"All {tally.largest['episodes']:,} episodes{tally.where} were the same one"
        outcome = "failed" if tally.failures else "did not fail"
        return f"{copies}, which {outcome}. That gives no bound."
    for test, where in evidence.tests:
        rate = test["max_failure_rate"]
        if test["verdict"] == "passed" and where == tally.where and interval[0] <= (rate or -1):
            return f"{failed_in(tally)}. The test shows the true rate to be under {100 * rate:g}%."
    low, high = map(percent, interval)
    rate = f"lies between {low} and {high}" if tally.failures else f"may still be up to {high}"
    return f"{failed_in(tally)}. The true rate {rate} (95% interval)."


def _returns(evidence: Evidence) -> str:
    usual, said = evidence.usual, []
    if usual:
        best = usual.largest
        said.append(f"{estimate(best['mean_return'], best['return_interval'])}{_in(usual)}.")
    for name, (rival, tally) in evidence.rivals.items():
        lead, scored = rival["comparison"], number(rival["mean_return"])
        meaning = MEANINGS[lead["verdict"]] if lead["interval"] else "too few episodes to compare"
        if lead["interval"] and not any(lead["interval"]):
            meaning = "the same in every episode"
        safer = (rival["failure_comparison"] or {}).get("verdict", "undecided")
        if gains_by_failing(rival):
            meaning = "no fair comparison, as that saves costs by failing early"
        elif name != "random" and safer != "undecided":
            meaning += f", and it fails clearly {'less' if safer == 'better' else 'more'} often"
        where = "" if tally is usual else _in(tally) or " with no perturbation"
        said.append(f"Against {scored} for {rival_name(name)}{where}: {meaning}.")
    if usual and "random" not in evidence.rivals:
        said.append("It has not been compared with random actions.")
    if evidence.solved is not None:
        said.append(f"The task counts as solved at {number(evidence.solved)}.")
    return " ".join(said) or "Unknown."


def _in(tally: Tally) -> str:
    return f" in episodes{tally.where}" if tally.where else ""


def _weakest(evidence: Evidence) -> str:
    if not evidence.stress:
        return "Unknown: `stress` has not been run."
    if not (stress := evidence.searched):
        return "Unknown: `stress` found no breaking point."
    fragile, kinds = len(evidence.fragile), len(stress["breaking_points"])
    more = f" {fragile} of {kinds} kinds break it at ordinary levels." * bool(fragile)
    return weakest(stress)[0] + more


def weakest(stress: Measured) -> tuple[str, str | None]:
    """A result's first breaking point in words, and as a perturbation if it is one."""
    points = stress["breaking_points"]
    kind, point = next(iter(points.items()))
    if point["status"] == "already":
        why = (
            "almost always fails"
            if point["cause"] == "failures"
            else "does not beat random actions"
        )
        return f"It is broken already: with no perturbation it {why}.", None
    if tuple(point["interval"]) == (0, None):
        return "Unknown: the episodes were too few to tell. Allow more `steps`.", None
    if point["status"] == "never":
        tried = counted(len(points), "perturbation")
        return f"No breaking point was found among the levels that were tried, of {tried}.", None
    effect = "5% more episodes fail"
    if point["cause"] == "return":
        effect = "a fifth of its lead over random actions is lost"
    level = f"{breaking_level(point)} {unit(kind, stress)}".strip()
    said = f"{kind}{' sensor noise' * (kind in NOISES)}, at {level}. There, {effect}."
    return said, f"{kind}:{point['level']:g}"


def _test(test: Measured, where: str) -> str:
    return f"{test['verdict'].capitalize()}, for {limits(test)}. {test_progress(test, where)}"


def _shown(evidence: Evidence, shown: Measured) -> str:
    if not (look := shown["test"]):
        return (
            f"Not shown: the budget left no room to test for {limits(shown)}. "
            f"A pass takes about {shown['steps_to_pass']:,} steps or more."
        )
    reached = f"Passed at step {look['step']:,}, for {limits(shown)}."
    if shown["verdict"] != "passed":
        reached = f"Not shown: {limits(shown)}. The last look was at step {look['step']:,}."
    return f"{reached} {test_progress(look, evidence.trained_under)}"


def test_progress(test: Measured, where: str) -> str:
    """What a test saw, and the bounds that follow."""
    episodes = counted(test["episodes"], "episode") + where
    if test["identical"]:
        end = "misses a limit" if test["verdict"] == "failed" else "gives no bound"
        return f"All its episodes were the same one, which {end}."
    if not test["episodes"]:
        return "No episode fitted into its steps."
    said, passed = [], test["verdict"] == "passed"
    if test["failure_bounds"]:
        low, high = map(percent, test["failure_bounds"])
        bound = f"under {high}" if passed or not test["failures"] else f"from {low} to {high}"
        said.append(f"{test['failures']:,} of {episodes} failed, so the rate is {bound}.")
    if test["return_bounds"]:
        low, high = map(number, test["return_bounds"])
        bound = f"over {low}" if passed else f"from {low} to {high}"
        mean = number(test["mean_return"])
        said.append(f"The mean return of {episodes} was {mean}, so the true one is {bound}.")
    if test["verdict"] == "undecided" and test["needed"]:
        said.append(f"A pass takes at least {counted(test['needed'], 'more episode')}.")
    return " ".join(said)
