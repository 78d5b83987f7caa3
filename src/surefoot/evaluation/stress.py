"""`surefoot.stress`: where a controller breaks, and whether it meets its limits."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from surefoot.core.conditions import parse_perturb, spell
from surefoot.core.errors import SurefootError, explaining_memory, suggestion
from surefoot.core.options import parse
from surefoot.core.progress import progress_bar
from surefoot.core.protocols import FailureRule
from surefoot.core.results import Stress
from surefoot.core.state_space import StateSpace
from surefoot.core.statistics import rival
from surefoot.core.stress_settings import StressSettings
from surefoot.ensemble.voting import VoteFunction
from surefoot.envs.copies import check_kinds
from surefoot.envs.physics import Parameters
from surefoot.envs.task import EnvLike, Task
from surefoot.evaluation.bench import Bench, simulator_for
from surefoot.evaluation.controllers import RANDOM, ControllerLike, controller_of, rivals_of
from surefoot.evaluation.filing import count_test_steps
from surefoot.evaluation.scales import ORDINARY
from surefoot.evaluation.trial import NOTHING, Trial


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
    with simulator_for(subject.run, task, asked.compiled and not subject.foreign) as simulator:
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
            trial = Trial(bench, asked, tell)
            trial.prepare([*together, *kinds])
            test, tested = trial.test_limits(together) if limited else (None, NOTHING)
            places = [0, *range(2, len(controllers))]
            found = [
                trial.search(who, kinds, NOTHING if who or together else tested, len(places) - n)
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
        **bench.subject(),
        "perturb": spell(together),
        "noise_units": asked.noise_units,
        "seed": asked.seed,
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
