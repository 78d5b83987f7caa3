"""The first line about a run, and the step that follows from it."""

import re
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Literal

from surefoot.core.wording import counted
from surefoot.runs.verdict.causes import Advice, causes, earns_little
from surefoot.runs.verdict.commands import Commands, conditions
from surefoot.runs.verdict.evidence import Evidence, Tally, gains_by_failing, well_formed
from surefoot.runs.verdict.findings import failed_in, findings, level_text, limits, rival_name

if TYPE_CHECKING:
    from surefoot.runs.run import Run

Grade = Literal["good", "poor", "unknown"]
_SHIP = "Ship it."


@dataclass(frozen=True)
class RunVerdict:
    """What the terminal and the report say first. Print it to read it."""

    grade: Grade
    headline: str
    findings: dict[str, str]  # by label, from "Failures" to "Next"
    command: str  # that takes the next step

    def __str__(self) -> str:
        lines = (f"{label}: {text}" for label, text in self.findings.items())
        return "\n".join([self.headline, *lines, f"    {self.command}"])


def judge(run: "Run", folder: str) -> RunVerdict:
    """The verdict on a run, whose commands call it `folder`. It reads the manifest alone."""
    with well_formed(run):
        return _judge(Evidence(run), Commands(run, folder))


def _judge(evidence: Evidence, commands: Commands) -> RunVerdict:
    run = evidence.run
    grade: Grade = "unknown"
    if run.manifest.status == "training":
        headline = (
            f"Unfinished: training has reached step {run.ledger.get('training', run.rows):,}."
        )
        advice = Advice("If it was stopped, go on with it.", commands.resume())
    elif fault := _fault(evidence):
        grade, headline, advice = "poor", fault[0], next(causes(evidence, fault[1], commands))
    elif evidence.usual and evidence.ends_unexplained:
        headline = (
            f"Doubtful: the policy's episodes end after {counted(evidence.usual.length, 'step')} "
            f"of {evidence.task.episode_cap:,}, and no failure rule says whether it fails."
        )
        advice = next(causes(evidence, evidence.usual, commands))
    else:
        (grade, headline), advice = _standing(evidence), _onward(evidence, commands)
        headline += " But it is easily broken." * bool(grade == "good" and evidence.fragile)
    again = "" if advice.next == _SHIP else _not_stored(evidence, advice.command)
    said = findings(evidence) | {"Likely cause": advice.cause, "Next": advice.next + again}
    return RunVerdict(
        grade, headline, {k: text for k, text in said.items() if text}, advice.command
    )


def _not_stored(evidence: Evidence, command: str) -> str:
    """What the next command may lack, as a run stores no code."""
    task = evidence.task
    own = [name for name in ("failure", "state_space") if getattr(task, name) == "custom"]
    own += ["parameters"] * ("physics" in evidence.trained_under and not task.registered)
    anew = re.match("surefoot.train", command) and not re.search(r"resume(=True\))?$", command)
    priors = [name for name in ("teacher", "data") if anew and evidence.run.ledger.get(name)]
    lacking = {"": priors, ", unless the environment has them": own}
    return "".join(
        f" Add your {' and '.join(f'`{name}`' for name in names)} again{unless}."
        for unless, names in lacking.items()
        if names
    )


def _fault(evidence: Evidence) -> tuple[str, Tally | None] | None:
    """The worst that is known of the policy, and the episodes that show it."""
    usual, useless = evidence.usual, _against_random(evidence)
    for tally in evidence.tallies:
        if tally.ordinary and tally.failures and not _is_allowed(evidence, tally):
            word = "good" if useless or 2 * tally.failures >= tally.episodes else "reliable"
            also = f", and {useless}" if useless else ""
            return f"Not {word}: the policy failed in {failed_in(tally)}{also}.", tally
    if useless:
        return f"Not good: the policy {useless}.", usual
    for test, where in evidence.tests[:1]:
        if test["verdict"] == "failed":
            return f"Not good enough: the policy failed the test for {limits(test)}{where}.", usual
        least, interval = test["min_return"], usual and usual.largest["return_interval"]
        if test["verdict"] != "passed" and least is not None and interval and interval[1] < least:
            return f"Not good enough: the policy earns less than the {least:,g} asked for.", usual
    for name, (rival, tally) in evidence.rivals.items():
        if (
            tally.ordinary
            and rival["comparison"]["verdict"] == "worse"
            and not gains_by_failing(rival)
        ):
            return f"Not good enough: the policy earns clearly less than {rival_name(name)}.", tally
    if earns_little(evidence) and all(test["min_return"] is None for test, _ in evidence.tests):
        return "Weak: the policy earns much less than this task allows.", usual
    return None


def _is_allowed(evidence: Evidence, tally: Tally) -> bool:
    """Whether a test that passed has set a limit, and these failures fit it."""
    least = tally.interval[0] if tally.interval else 1
    return any(
        test["verdict"] == "passed" and least <= (test["max_failure_rate"] or 0)
        for test, _ in evidence.tests
    )


def _against_random(evidence: Evidence) -> str:
    """What the policy does, if that is not to beat random actions."""
    random, tally = evidence.rivals.get("random", (None, None))
    if not (random and tally and tally.ordinary) or gains_by_failing(random):
        return ""
    if random["comparison"]["difference"] <= 0:
        return "does no better than random actions"
    unsure = random["comparison"]["interval"] and random["comparison"]["verdict"] == "undecided"
    return "does not clearly beat random actions" if unsure else ""


def _standing(evidence: Evidence) -> tuple[Grade, str]:
    """The first line about a policy against which nothing is known."""
    usual = evidence.usual
    for test, where in evidence.tests[:1]:
        if test["verdict"] == "passed":
            return "good", f"Good: the policy passed the test for {limits(test)}{where}."
        return "unknown", f"Undecided: the policy has not been shown to keep {limits(test)}{where}."
    if not usual:
        return "unknown", "Unknown: no fresh episodes show yet whether the policy is any good."
    random = evidence.rivals.get("random")
    beats = random and random[0]["comparison"]["verdict"] == "better"
    if not evidence.has_rule:
        if beats:
            return "good", "Good so far: the policy beats random actions. Failures are not defined."
        return (
            "unknown",
            "Unknown: the policy has no failure rule, and no lead over random actions.",
        )
    held = f"failed in {failed_in(usual)}"
    if not usual.interval:
        held = f"did not fail in its one distinct episode{usual.where}"
    if beats:
        return "good", f"Good so far: the policy {held}, and beats random actions."
    if random and gains_by_failing(random[0]):
        return "good", f"Good so far: the policy {held}, and is safer than random actions."
    return "unknown", f"Unknown: the policy {held}, but is not yet shown to beat random actions."


def _onward(evidence: Evidence, commands: Commands) -> Advice:
    """The next step for such a policy: measure it, try to break it, test it, ship it."""
    stress, tested = evidence.stress, evidence.tested
    test = next((test for test, _ in evidence.tests), None)
    asked = {k: test[k] for k in ("max_failure_rate", "min_return") if test and test[k] is not None}
    trained = conditions(asdict(evidence.run.trained_with))
    if test and test["verdict"] != "passed":
        if tested and tested.get("episode_cap") not in (None, evidence.task.episode_cap):
            asked["episode_cap"] = tested["episode_cap"]
        if test.get("identical") or (not tested and (test["test"] or {}).get("identical")):
            vary = commands.on_run("stress", **asked, perturb=["actuator:0.05"])
            return Advice("Test it on episodes that differ.", vary)
        if not tested:
            return Advice(
                "Test it on more episodes.", commands.on_run("stress", **asked, **trained)
            )
        more = {"steps": 4 * tested["steps"]} | conditions(tested)
        return Advice("Give the test more steps.", commands.on_run("stress", **asked, **more))
    if not (stress or test or "random" in evidence.rivals):
        measure = commands.on_run("evaluate", against=["random"])
        return Advice("Measure it, beside random actions.", measure)
    if not stress:
        return Advice("Find where it breaks.", commands.on_run("stress"))
    # With `perturb`, the user has said what must hold.
    if evidence.fragile and not (tested and tested["perturb"]):
        kind, level = next(iter(evidence.fragile.items()))
        spec = f"{kind}:{level_text(level)}"
        train = commands.train_under(spec, evidence.searched["noise_units"])
        return Advice(f"Train under what the real system has, such as {spec}.", train)
    if test or not evidence.has_rule:
        return Advice(_SHIP, commands.on_run("export", onnx="policy.onnx"))
    limit = commands.on_run("stress", max_failure_rate=0.01, **trained, kinds="none")
    return Advice("Test it against your limit.", limit)
