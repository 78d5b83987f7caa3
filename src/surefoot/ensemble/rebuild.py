"""`surefoot.build_ensemble`: a new delivered policy for stored runs, whoever trained them."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.ensemble_settings import EnsembleSettings, RebuildSettings
from surefoot.core.errors import SurefootError, explaining_memory
from surefoot.core.imports import split_functions
from surefoot.core.options import parse, part
from surefoot.core.protocols import FailureRule
from surefoot.core.records import Identity, Transitions
from surefoot.core.state_space import StateSpace
from surefoot.ensemble.build import Reserve, deliver, perturb_as_trained, race_reserve, reserve
from surefoot.ensemble.candidates import check_recipe, recipe_of
from surefoot.envs.identity.reopening import UNSEEN, reopen_simulator, variant_difference
from surefoot.envs.identity.variant import RULE
from surefoot.envs.physics import Parameters
from surefoot.envs.simulator import Simulator
from surefoot.envs.task import EnvLike, Task
from surefoot.runs.manifest import Manifest
from surefoot.runs.merge import Relabel, merge, merged_manifest
from surefoot.runs.ownership import is_foreign
from surefoot.runs.run import Run, RunLike
from surefoot.runs.writer import RunWriter
from surefoot.safety.calibration import steps_to_keep_risk
from surefoot.safety.risk import why_no_risk

# These describe the task more than the method, so the run's own values are the defaults.
_INHERITED = ("seed", "compiled", "horizon", "critic_", "risk_gamma", "risk_tolerance")


@explaining_memory()
def build_ensemble(
    runs: RunLike | Iterable[RunLike],
    *,
    method: str = "critic",
    out: RunLike | None = None,
    env: EnvLike | None = None,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    parameters: Parameters | Sequence[str] | str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Build or rebuild the ensemble of one run, or of several together.

    Steps that this takes are added to the ledger. With no simulator at hand it works from the log,
    skips validation, the race and calibration, and says so in the summary. A run that states a
    risk is rebuilt in place only if the new policy gets one too, or `calibration_steps` is 0.

    Args:
        runs: A run's folder, or several.
        method: `"critic"`, `"paper"` for ENDURE as published, or `"none"`.
        out: A folder for a new, self-contained run. Without it, the run is changed in place.
            Several runs and `as_of` need it.
        env: The environment, when the run did not come from a registered id.
        failure: The failure rule, when the run's was a function. `"terminated"` or `"none"`
            also label the log anew.
        state_space: The state space, for wide starts in a simulator of your own.
        parameters: What `physics` scales, where the run trained under it.
        overwrite: Replace the run in `out`.
        **settings: Any field of `surefoot.core.ensemble_settings.RebuildSettings`, such as `as_of`,
            `seed` or `ensemble_size`. `selection` and `vote` may also be functions of your own.
    """
    sources = [Run(path) for path in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    with ExitStack() as stack:
        given, functions = split_functions(settings)
        _check_folders(sources, out, given.get("as_of"))
        manifest = merged_manifest(sources, any_name=env is not None)
        asked = _settings(manifest, method, given)
        task = Task(env, failure, state_space, parameters=parameters)
        simulator, absent = _simulator(manifest, task, asked.compiled, out is not None)
        if simulator:
            stack.enter_context(closing(simulator))
        rule = _failure_kind(manifest, simulator, failure)
        relabel = _relabelling(sources, rule, out)
        check_recipe(asked, manifest.spaces, rule != "none", functions)
        refuse_idle(idle_in_ensemble(asked))
        keeps_risk = rule != "none" and asked.calibration_steps != 0
        least = keeps_risk * max(steps_to_keep_risk(run.manifest, asked) for run in sources)
        if out is None and least:
            _check_risk_can_stay(sources[0], asked, least, absent)
        writer = stack.enter_context(
            RunWriter(sources[0]) if out is None else RunWriter(out, manifest, overwrite)
        )
        if out is not None:
            merge(writer, sources, asked.as_of, relabel)
            if simulator:
                _adopt(writer, sources, simulator, named=env is not None)
        if simulator:
            writer.count_check(simulator)
            simulator.n_envs = max(simulator.n_envs, asked.n_envs)
            perturb_as_trained(simulator, writer.run)
            if out is None:  # a build that is interrupted leaves its steps in the ledger
                stack.enter_context(simulator.metered(writer.step_counter.add))
        _record_settings(writer.manifest, asked, rule)
        steps, open_ended = _budget(writer.run, asked)
        if least and asked.calibration_steps is None and (out is None or method != "none"):
            # In place, as many steps as backed the risk so far, and so any promised miss rate.
            earlier = writer.manifest.results.get("risk", {}).get("steps", 0)
            steps = steps._replace(calibration=max(steps.calibration, least, earlier))
        deliver(writer, asked, simulator, steps, asked.seed, functions, open_ended, absent)
        if out is None and least and not writer.manifest.guard:
            raise _risk_lost(sources[0], why_no_risk(writer.run))
        writer.manifest.results["ensemble"]["seed"] = asked.seed
        if writer.manifest.source != "surefoot":  # nothing else is left to do for it
            writer.manifest.status = "complete"
        writer.commit()
        if not is_foreign(page := writer.path / "report.html"):
            page.unlink(missing_ok=True)  # it described the old policy
        return Run(writer.path)


def idle_in_ensemble(settings: EnsembleSettings) -> dict[str, str]:
    """The settings that were changed although nothing reads them, each with what it needs."""
    need = "a `selection` of subsets, such as 'best' or 'diversity'"
    names = ("ensemble_size", "validated_subsets")
    changed = [name for name in names if getattr(settings, name) != getattr(EnsembleSettings, name)]
    return dict.fromkeys(changed, need) if recipe_of(settings, True).selection == "all" else {}


def refuse_idle(idle: Mapping[str, str]) -> None:
    """Refuse settings that would be ignored."""
    if idle:
        needs = "; ".join(f"`{name}` needs {need}" for name, need in idle.items())
        raise SurefootError(
            f"Some settings would be ignored: {needs}. Leave them out, or add that."
        )


def _check_risk_can_stay(run: Run, asked: RebuildSettings, least: int, absent: str) -> None:
    if absent:
        raise _risk_lost(run, f"Calibration needs the simulator. {absent}")
    if (asked.calibration_steps or least) < least:
        raise _risk_lost(run, f"Raise `calibration_steps` to at least {least:,}.")


def _risk_lost(run: Run, reason: str) -> SurefootError:
    return SurefootError(
        f"{run.path} states a risk, and its new policy would not, so the run is left as it was. "
        f"{reason} For an ensemble with no risk, name a new folder as `out` (--out)."
    )


def _adopt(writer: RunWriter, sources: Sequence[Run], simulator: Simulator, named: bool) -> None:
    """Make a new run the simulator's, and say which of its sources were made on another."""
    manifest = writer.manifest
    others = (variant_difference(run.manifest, simulator) for run in sources[1:])
    for difference in filter(None, (simulator.differs, *others)):
        writer.note(f"A run that this one is built from had another task. {difference}")
    if named:
        manifest.task = simulator.record
        if simulator.differs or UNSEEN in manifest.variant:
            manifest.identity = Identity()
            manifest.set_variant(list(simulator.variant))


def _record_settings(manifest: Manifest, asked: RebuildSettings, rule: Any) -> None:
    """The settings now describe this ensemble. Those that they replace are kept for resuming."""
    own = dataclasses.asdict(part(asked, EnsembleSettings))
    if manifest.resume:
        replaced = {name: manifest.settings.get(name) for name in own}
        manifest.results.setdefault("trained_with", replaced)
    manifest.settings = manifest.settings | own
    if rule != manifest.task.failure:
        manifest.task = dataclasses.replace(manifest.task, failure=rule)
        manifest.variant = [entry for entry in manifest.variant if not entry.startswith(RULE)]


def _check_folders(sources: Sequence[Run], out: RunLike | None, as_of: int | None) -> None:
    folders = {run.path.resolve() for run in sources}
    if not sources or len(folders) < len(sources):
        raise SurefootError("Name at least one run, and each only once.")
    if out is None and (len(sources) > 1 or as_of is not None):
        raise SurefootError(
            "An ensemble of several runs, or as of an earlier step, is a new run. "
            "Name its folder as `out` (--out)."
        )
    if out is not None and Path(out).expanduser().resolve() in folders:
        raise SurefootError(
            f"{out} is a run that the ensemble is built from. Name another folder as `out`, "
            "or leave `out` out to rebuild one run in place."
        )


def _settings(manifest: Manifest, method: str, given: Mapping[str, Any]) -> RebuildSettings:
    if method not in ("critic", "paper", "none") or "ensemble" in given:
        raise SurefootError("Choose the ensemble with `method`: critic, paper or none.")
    names = [f.name for f in dataclasses.fields(RebuildSettings) if f.name.startswith(_INHERITED)]
    inherited = {name: manifest.settings.get(name) for name in names}
    return parse(RebuildSettings, inherited | dict(given) | {"ensemble": method})


def _simulator(
    manifest: Manifest, given: Task, compiled: bool, new_run: bool
) -> tuple[Simulator | None, str]:
    """The run's simulator, or why there is none. One that the user names must open."""
    try:
        return reopen_simulator(manifest, given, compiled, new_run, any_rule=True), ""
    except SurefootError as error:
        if given.env is not None or given.state_space is not None:
            raise
        if given.failure not in (None, "terminated", "none") and not callable(given.failure):
            raise
        return None, str(error)


def _failure_kind(manifest: Manifest, simulator: Simulator | None, given: Any) -> Any:
    if simulator:
        return simulator.record.failure
    if given is None:
        return manifest.task.failure
    return given if given in ("terminated", "none") else "custom"


def _relabelling(sources: Sequence[Run], rule: str, out: RunLike | None) -> Relabel | None:
    """What brings the logs' failures under one rule, where any was labelled by another."""
    others = [run for run in sources if run.manifest.task.failure != rule]
    if not others:
        return None
    if rule not in ("terminated", "none") or (
        rule == "none" and len(others) < len(sources)  # a rule is dropped only on request
    ):
        raise SurefootError(
            f"The log of {others[0].path} was labelled by another failure rule, and lacks the "
            "`info` that a function reads. Use failure='terminated', or train with the rule."
        )

    def relabel(rows: Transitions) -> Transitions:
        return rows._replace(failed=rows.terminated & (rule == "terminated"))

    pieces = others[0].pieces() if out is None else ()
    if not all(np.array_equal(rows.failed, relabel(rows).failed) for rows in pieces):
        raise SurefootError(
            f"failure={rule!r} changes which logged steps count as failures, which makes a new "
            "run. Name its folder as `out` (--out)."
        )
    return relabel


def _budget(run: Run, settings: EnsembleSettings) -> tuple[Reserve, bool]:
    """Shares of the steps that training took, and whether validation may take what it needs."""
    trained = max(run.rows, run.ledger.get("training", 0))
    steps = reserve(settings, trained, run.manifest.task.failure != "none")
    if settings.validation_steps is None:
        return steps._replace(validation=race_reserve(settings, trained)), True
    return steps, False
