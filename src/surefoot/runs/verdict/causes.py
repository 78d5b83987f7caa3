"""Why a policy is poor, as far as its run's own records show, and what to do about it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from surefoot.core.arrays import Array
from surefoot.core.wording import counted, number, percent
from surefoot.runs.verdict.commands import Commands
from surefoot.runs.verdict.evidence import Evidence, Tally, under

_FIRST_STEPS = 5
_FEW_EPISODES = 10
_LONGER = "Train for longer."


class Advice(NamedTuple):
    """What to do next, and for a poor policy why."""

    next: str
    command: str
    cause: str = ""


class Training:
    """The means of the training episodes that ended between one checkpoint and the next."""

    def __init__(self, evidence: Evidence) -> None:
        names = ("episodes", "episode_return", "episode_length", "failure_rate")
        metrics = [entry.metrics for entry in evidence.run.manifest.checkpoints]
        rows = [[each.get(name) for name in names] for each in metrics if each.get("episodes")]
        columns = np.array(rows, float).reshape(-1, len(names)).T
        self.episodes, self.returns, self.lengths, self.failure_rates = columns
        self.recorded = any("episodes" in each for each in metrics)


def _late_rise(values: Array) -> tuple[float, float] | None:
    """The last two quarters' means, if the second half rises steadily, by a tenth of the range."""
    late = values[len(values) // 2 :]
    if (half := len(late) // 2) < 2 or not np.ptp(late) > 0:
        return None
    before, after = late[:half].mean(), late[-half:].mean()
    steady = np.corrcoef(np.arange(len(late)), late)[0, 1] > 0.6
    return (before, after) if steady and after - before > np.ptp(values) / 10 else None


def earns_little(evidence: Evidence) -> bool:
    """Whether it gets under a third of the way from random actions to solved, or only stands."""
    usual, solved = evidence.usual, evidence.solved
    if usual and solved is not None and "random" in usual.rivals:
        random = usual.rivals["random"]["mean_return"]
        return usual.largest["mean_return"] - random < (solved - random) / 3
    return bool(usual and _stands(evidence, usual))


def _stands(evidence: Evidence, tally: Tally) -> str:
    """It lasts to the time limit, for much less a step than training earned while it fell."""
    training, rate = Training(evidence), tally.largest["mean_return"] / tally.length
    falling = (training.returns / training.lengths)[training.failure_rates > 0]
    lasts = not tally.failures and tally.length >= evidence.task.episode_cap
    if not lasts or not 0 < 1.5 * rate < falling.max(initial=0):
        return ""
    return (
        f"It may have settled for standing still. It lasts to the time limit for {number(rate)} a "
        f"step, where training episodes earned up to {number(falling.max())}."
    )


def causes(evidence: Evidence, tally: Tally | None, commands: Commands) -> Iterator[Advice]:
    """The causes that the evidence fits, the likeliest first. There is always one."""
    training, settings = Training(evidence), evidence.run.manifest.settings
    fails, longer = bool(tally and tally.failures), commands.train_longer()
    tested = evidence.tested
    failed = tested and tested["test"]["verdict"] == "failed" and not fails
    if failed and under(tested) not in ("", evidence.trained_under):
        yield Advice(
            "Train under those conditions.",
            commands.train(tested),
            "The test had perturbations that training did not.",
        )
    if tally:
        yield from _of_the_task(evidence, tally, commands)
    closing = evidence.run.summary["evaluation"]
    if closing and closing["comparison"] and closing["comparison"]["verdict"] == "worse":
        yield Advice(
            "Deliver that one, and measure it again.",
            commands.on_run("ensemble", method="none"),
            "The last checkpoint earned clearly more than the policy that was chosen.",
        )
    if training.recorded and (count := training.episodes.sum()) < _FEW_EPISODES:
        yield Advice(_LONGER, longer, f"Training held only {counted(count, 'whole episode')}.")
    if len(training.returns) > 1 and not np.ptp(training.returns):
        yield Advice(
            "Reward progress towards the goal, give a `teacher` that reaches it, or train longer.",
            longer,
            f"Training saw no reward to learn from: its mean return never moved from "
            f"{number(training.returns[0])}.",
        )
    if rise := _late_rise(training.returns):
        moved = "from {} to {}".format(*map(number, rise))
        yield Advice(_LONGER, longer, f"The return was still rising late in training, {moved}.")
    if fails and (fall := _late_rise(-training.failure_rates)):
        moved = "from {} to {}".format(*(percent(-rate) for rate in fall))
        yield Advice(_LONGER, longer, f"Failures were still falling late in training, {moved}.")
    if fails and len(training.episodes) and (training.failure_rates == 0).all():
        yield Advice(
            "Train with disturbed actions, so that it meets some.",
            commands.train_under("actuator:0.2"),
            "No training episode failed, so it could not learn what to avoid.",
        )
    if tally and (stands := _stands(evidence, tally)):
        seed = settings.get("seed", 0) + 1
        yield Advice("Try another seed.", commands.train(seed=seed), stands)
    if fails and evidence.trained_under and all(each.where for each in evidence.tallies):
        yield Advice(
            "See how it does with none.",
            commands.on_run("evaluate", against=["random"]),
            "The perturbations that it trained under may be more than it can hold.",
        )
    unclear = "The run's records point to no single cause."
    if tally and tally.replayable and 2 * tally.failures < tally.episodes:
        source, index = tally.replayable
        yield Advice(
            "Watch it fail.", commands.on_run("replay", failure=index, source=source), unclear
        )
    yield Advice("Train for longer, or with another seed.", longer, unclear)


def _of_the_task(evidence: Evidence, tally: Tally, commands: Commands) -> Iterator[Advice]:
    """Causes that more training would not remove."""
    costs, length = tally.largest["mean_return"] < 0, counted(tally.length, "step")
    if evidence.ends_unexplained:
        yield Advice(
            "If those endings are successes, test it with `min_return`. If they are failures, "
            "train again and say so.",
            commands.train(failure="terminated"),
            f"No failure rule was given, and episodes end after {length} on average."
            + " Returns are negative, so ending early may pay." * costs,
        )
    if 2 * tally.failures < tally.episodes:
        return
    if costs and not evidence.run.manifest.settings.get("caution"):
        yield Advice(
            "Train with the default caution, which charges for a failure.",
            commands.train(),
            "Training ignored the failure rule, and returns are negative, so failing may pay.",
        )
    if tally.length <= _FIRST_STEPS < evidence.task.episode_cap / 2:
        yield Advice(
            "Check the task. A `teacher` that stays safe would get training past those steps.",
            commands.on_env("check"),
            f"It fails at once, after {length} on average. The starts may be past saving, the "
            "actions too strong, or the failure rule too strict.",
        )
