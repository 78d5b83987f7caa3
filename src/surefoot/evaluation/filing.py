"""Keeping tests' steps and results in the run that they tested."""

from contextlib import suppress
from typing import Any

from surefoot.core.errors import SurefootError
from surefoot.core.results import Evaluation, Stress
from surefoot.envs.simulator import Simulator
from surefoot.runs.run import Run
from surefoot.runs.verdict.evidence import STRESS_PARTS, stress_with
from surefoot.runs.writer import RunWriter

_KEPT_EVALUATIONS = 50
_KEPT_FAILURES = 500


def count_test_steps(
    run: Run,
    simulator: Simulator,
    steps: int,
    episodes: int,
    evaluation: Evaluation | None = None,
    stress: Stress | None = None,
) -> None:
    """Enter steps in the ledger, and keep a result of the policy that is still delivered.

    A run that is read-only, or in use, is measured all the same.
    """
    with suppress(SurefootError, OSError), RunWriter(run) as writer:
        manifest, results = writer.manifest, writer.manifest.results
        outdated = manifest.status == "training" or manifest.policy != run.manifest.policy
        if outdated and (evaluation or stress):
            return
        # The latest result comes last, which is how `replay` knows it.
        if evaluation:
            earlier = results.pop("evaluations", [])
            for entry in earlier if evaluation["failures"] else ():
                entry.pop("failures", None)
                entry.pop("setup", None)
            results["evaluations"] = [*earlier, _brief(as_stored(evaluation))][-_KEPT_EVALUATIONS:]
        if stress:
            results["stress"] = _following(results.pop("stress", None), _brief(as_stored(stress)))
        writer.count("evaluation", steps, resets=episodes)
        writer.count_check(simulator)
        writer.commit()


def _following(last: Any, stress: Any) -> Any:
    """A result of `stress`, with what it lacks kept from earlier ones: a search undoes no test."""
    earlier = {}
    for part in STRESS_PARTS:
        if not stress[part] and (held := stress_with(last, part)):
            earlier[part] = held | {"earlier": {}}
            if part != "failures":
                earlier[part] |= {"failures": [], "setup": None}
    return stress | {"earlier": earlier}


def as_stored(result: Any) -> Any:
    """A result without this machine's paths, and with a bounded list of failures."""
    failures, setup = result["failures"][:_KEPT_FAILURES], result["setup"] | {"run": None}
    return result | {"failures": failures, "setup": setup}


def _brief(result: Any) -> Any:
    if isinstance(result, dict):
        return {name: _brief(value) for name, value in result.items() if name != "returns"}
    return [*map(_brief, result)] if isinstance(result, list) else result
