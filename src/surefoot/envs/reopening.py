"""Making the simulator of a stored run again."""

from dataclasses import replace
from typing import Protocol

import gymnasium as gym

from surefoot.core.errors import SurefootError
from surefoot.core.spaces import Spaces
from surefoot.core.task_record import TaskRecord
from surefoot.envs.simulator import Simulator
from surefoot.envs.task import Task, open_simulator, resolve

UNSEEN = "unseen"  # the variant of an environment that ran only in another process


class Trained(Protocol):
    """What a run's manifest says of its environment."""

    task: TaskRecord
    variant: list[str]
    spaces: Spaces


def reopen_simulator(
    run: Trained, given: Task | None = None, compiled: bool = True, any_variant: bool = False
) -> Simulator:
    """The simulator of a stored run. Nothing is imported unless the user names it in `given`.

    `given.env` may be None, to pass only a rule or a cap for a registered environment. With
    `any_variant`, its arguments and wrappers may differ from the run's.
    """
    record = run.task
    given = given or Task(None)  # type: ignore[arg-type]
    if given.env is None:
        if not can_reopen(record):
            raise SurefootError(
                f"This run was made on {record.name!r}, and a run stores no code. Name the "
                "environment, with its failure rule, as `env` (--env module:factory)."
            )
        given = replace(given, env=record.name)
    stored = Task(
        given.env,
        failure=record.failure if record.failure == "terminated" else None,
        # The built-in state space does not stand in for one that the user replaced or ruled out.
        state_space=None if record.state_space == "built-in" else "none",
        episode_cap=record.episode_cap,
    )
    task, name, made_here = resolve(given)
    simulator = open_simulator(task.filled_from(stored), compiled)
    if not simulator.record.registered:
        simulator.record, simulator.owns_env = replace(simulator.record, name=name), made_here
    if record.failure == "none" and task.failure is None:
        simulator.failure, simulator.record = None, replace(simulator.record, failure="none")
    if record.failure == "custom" and simulator.record.failure != "custom" and not task.failure:
        raise SurefootError(
            "This run has a failure rule of your own, and a run stores no code. "
            "Pass it again as `failure`, or in a `surefoot.Task`."
        )
    if _layout(simulator.spaces) != _layout(run.spaces):
        raise SurefootError(
            f"The spaces of {simulator.record.name!r} differ from those of {record.name!r}, on "
            "which the run was made. Pass the environment with the wrappers that it trained with."
        )
    # A further wrapper, which may only watch, is the user's own choice.
    expected = {name for name in simulator.variant if "=" in name or name in run.variant}
    difference = variant_difference(run, simulator)
    if difference and not any_variant and expected != set(run.variant):
        simulator.close()
        raise SurefootError(f"{difference} Pass the environment as it was made for training.")
    return simulator


def variant_difference(run: Trained, simulator: Simulator) -> str | None:
    """How a simulator's arguments and wrappers differ from the run's, if they do."""
    then, now = (", ".join(sorted(side)) or "none" for side in (run.variant, simulator.variant))
    if then in (now, UNSEEN):
        return None
    return f"The run had these arguments and wrappers: {then}. This environment has: {now}."


def can_reopen(record: TaskRecord) -> bool:
    """Whether a stored run's environment can be made without the user naming it."""
    return record.registered and record.name in gym.registry


def _layout(spaces: Spaces) -> object:
    parts = [replace(part, low=(), high=(), dtype="") for part in spaces.observation]
    return parts, replace(spaces.action, dtype="")
