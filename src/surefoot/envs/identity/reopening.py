"""Making the simulator of a stored run again."""

from dataclasses import replace
from typing import Protocol

import gymnasium as gym

from surefoot.core.errors import SurefootError
from surefoot.core.records import Identity, TaskRecord, salted
from surefoot.core.spaces import Spaces
from surefoot.envs import known
from surefoot.envs.identity.excerpts import acts_differently
from surefoot.envs.identity.parameters import OF_THE_DISPLAY, is_incidental, spelled
from surefoot.envs.identity.variant import CLASS, RULE, digests, format_1_variant, variant_of
from surefoot.envs.inspection import built_in, declared, opaque_wrappers, wrappers
from surefoot.envs.patching import OnlyWatched
from surefoot.envs.simulator import Simulator
from surefoot.envs.task import DM_CONTROL, Task, open_simulator, resolve

_MOST_NAMED = 6
_ANOTHER_WAY = "From the same seed and actions, this environment goes another way than the run's."
UNSEEN = "unseen"  # the variant of an environment that ran only in another process


class Trained(Protocol):
    """What a run's manifest says of its environment."""

    source: str
    task: TaskRecord
    variant: list[str]
    identity: Identity
    spaces: Spaces


def reopen_simulator(
    run: Trained,
    given: Task | None = None,
    compiled: bool = True,
    any_variant: bool = False,
    any_rule: bool = False,
) -> Simulator:
    """The simulator of a stored run. Nothing is imported unless the user names it in `given`.

    `given.env` may be None, to pass only a rule or a cap for a registered environment. With
    `any_variant` it may be another plant, and its `differs` then says how. With `any_rule`, it may
    have another kind of failure rule.
    """
    record = run.task
    given = given or Task(None)
    if given.env is None:
        if not can_reopen(record):
            raise SurefootError(
                f"This run was made on {record.name!r}, and a run stores no code. Name the "
                "environment, with its failure rule, as `env` (--env module:factory)."
            )
        given = replace(given, env=record.name)
    stored = Task(
        None,
        failure=record.failure if record.failure == "terminated" else None,
        # The built-in state space does not stand in for one that the user replaced or ruled out.
        state_space=None if record.state_space == "built-in" else "none",
        episode_cap=record.episode_cap,
    )
    # A JAX environment has no room in its observations for recent actions.
    simulator, task = _open(given, stored, compiled and not run.spaces.recent_actions)
    simulator.reopen = simulator.reopen and (lambda: _open(given, stored, False)[0])
    simulator.spaces = simulator.spaces.read_like(run.spaces)
    if record.failure == "none" and task.failure is None:
        simulator.forget("failure")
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
    try:
        _compare(run, simulator, any_variant, any_rule)
    except BaseException:
        simulator.close()
        raise
    return simulator


def _open(given: Task, stored: Task, compiled: bool) -> tuple[Simulator, Task]:
    """The simulator, and all that the user declared of it, however deeply."""
    task, name, made_here = resolve(given)
    simulator = open_simulator(task.filled_from(stored), compiled)
    if not simulator.record.registered:
        simulator.record, simulator.owns_env = replace(simulator.record, name=name), made_here
    return simulator, task


def _compare(run: Trained, simulator: Simulator, any_variant: bool, any_rule: bool) -> None:
    # A further wrapper is the user's own choice, if it only watches.
    differs = variant_difference(run, simulator, watchers=not any_variant)
    differs = differs or replayed_difference(run, simulator)
    if differs and not any_variant:
        raise SurefootError(f"{differs} Pass the environment as it was made for training.")
    rule = rule_difference(run, simulator)
    layers = (*wrappers(simulator.env), simulator.base)
    own = next((layer for layer in layers if opaque_wrappers(layer) == _wrappers(run)), None)
    if not differs and own is not None and own is not simulator.env:
        simulator.env = OnlyWatched(simulator.env, own)
    # A rebuild labels the log anew by another kind of rule, which it cannot do by a function.
    excused = simulator.record.failure != run.task.failure if any_rule else any_variant
    if rule and not (excused or run.task.failure == "none"):
        raise SurefootError(f"{rule} Pass the one that it was trained with.")
    simulator.differs = differs or (None if any_rule else rule)
    unsure = UNSEEN in run.variant or run.identity.scalars_only
    if not (simulator.differs or simulator.record.registered or unsure):
        simulator.record = replace(simulator.record, name=run.task.name)  # however it was named


def variant_difference(run: Trained, simulator: Simulator, watchers: bool = False) -> str | None:
    """What reading shows to differ between a simulator and the run's, by name alone.

    With `watchers`, it may have further wrappers.
    """
    if UNSEEN in run.variant:
        return None
    then, now = digests(run.variant), _digests(run, simulator)
    # Format 1 lists what was given, and later formats whatever stays the same in use.
    compared = then.keys() | now.keys() if run.identity.scalars_only else then.keys() & now.keys()
    names = [
        name
        for name in sorted(compared)
        if then.get(name) != now.get(name)
        and not (name.startswith(RULE) or is_incidental(name))
        and not (name == CLASS and run.identity.first)  # a replay tells more than a name
    ]
    if run.identity.scalars_only and run.source == "surefoot" and can_reopen(run.task):
        names = names or sorted(simulator.altered.keys() | _other_arguments(run, simulator))
    before, after = _wrappers(run), opaque_wrappers(simulator.env)
    if before != [name for name in after if name in before or not watchers]:
        listed = (", ".join(side) or "none" for side in (before, after))
        names.insert(0, "its wrappers ({} then, {} now)".format(*listed))
    if not names:
        return None
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return f"This environment differs from the run's in {', '.join(names[:_MOST_NAMED])}{more}."


def replayed_difference(run: Trained, simulator: Simulator) -> str | None:
    """What a few steps show to differ. `simulator.checked` counts them, for the ledger."""
    steps, resets = simulator.steps, simulator.resets
    differs = run.identity.first and acts_differently(simulator, run.identity)
    simulator.checked = simulator.steps - steps, simulator.resets - resets
    return _ANOTHER_WAY if differs else None


def rule_difference(run: Trained, simulator: Simulator) -> str | None:
    """Whether a simulator's failure rule is another than the one that labelled the run's log."""
    kinds = {run.task.failure, simulator.record.failure}
    then, now = digests(run.variant), _digests(run, simulator)
    if shared := [name for name in then.keys() & now.keys() if name.startswith(RULE)]:
        same = then[shared[0]] == now[shared[0]]
    elif kinds == {"built-in", "terminated"}:
        own = declared(simulator.env)[0] or built_in(simulator.env, simulator.altered)[0].failure
        same = own in ("terminated", known.terminated)
    else:
        same = len(kinds) == 1
    return None if same else "This failure rule differs from the run's."


def _digests(run: Trained, simulator: Simulator) -> dict[str, str]:
    if run.identity.scalars_only:
        variant = format_1_variant(simulator.env, simulator.altered)
    else:
        variant = variant_of(simulator.env, simulator.failure, watched=True)
    return digests(salted(variant, run.identity.salt))


def _other_arguments(run: Trained, simulator: Simulator) -> set[str]:
    """Those that differ from what the run's registered id is made with."""
    listed, spec = gym.spec(run.task.name).kwargs, simulator.base.spec
    given = spec.kwargs if spec else {}
    names = {name for name in given if not (is_incidental(name) or name.startswith(OF_THE_DISPLAY))}
    return {name for name in names if spelled(given[name]) != spelled(listed.get(name))}


def _wrappers(run: Trained) -> list[str]:
    """The run's wrappers, or `UNSEEN`."""
    return [entry for entry in run.variant if "=" not in entry]


def can_reopen(record: TaskRecord) -> bool:
    """Whether a stored run's environment can be made without the user naming it."""
    return record.registered and (record.name in gym.registry or record.name.startswith(DM_CONTROL))


def _layout(spaces: Spaces) -> object:
    parts = [replace(part, low=(), high=(), dtype="") for part in spaces.observation]
    return parts, replace(spaces.action, dtype="")
