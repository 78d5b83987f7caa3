"""Measuring any controller on fresh test episodes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from surefoot.core.arrays import stream
from surefoot.core.conditions import NOISES, Specs, parse_perturb, parse_specs, spell
from surefoot.core.errors import SurefootError, explaining_memory
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.records import join, take
from surefoot.core.results import Closing, Evaluation
from surefoot.core.settings import EvaluateSettings, Settings
from surefoot.core.state_space import StateSpace
from surefoot.core.statistics import compare, rival, summarise
from surefoot.ensemble.voting import VoteFunction
from surefoot.envs.copies import check_kinds
from surefoot.envs.physics import Parameters
from surefoot.envs.rollouts import draw_starts
from surefoot.envs.simulator import Simulator
from surefoot.envs.task import EnvLike, Task
from surefoot.evaluation.bench import Bench, simulator_for
from surefoot.evaluation.controllers import (
    RANDOM,
    ControllerLike,
    controller_of,
    rivals_of,
    stored_controller,
)
from surefoot.evaluation.filing import as_stored, count_test_steps
from surefoot.evaluation.playing import Job, joined, levels_for
from surefoot.evaluation.scales import WITHOUT_UNITS
from surefoot.runs.verdict.evidence import acting
from surefoot.runs.writer import RunWriter

MOST_EPISODES = 1_000_000
_FEWEST_RANDOM = 5  # closing episodes


@explaining_memory()
def evaluate(
    run: ControllerLike = None,
    *,
    perturb: Specs = None,
    against: ControllerLike | Sequence[ControllerLike] | Mapping[str, ControllerLike] = None,
    noise: str | Iterable[str] | None = None,
    env: EnvLike | None = None,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    parameters: Parameters | Sequence[str] | str | None = None,
    vote: VoteFunction | str | None = None,
    **settings: Any,
) -> Evaluation:
    """Run fresh episodes, and return their mean return and failure rate with 95% intervals.

    Args:
        run: The controller: a run, a loaded `Policy` with its guardrails, anything with SB3's
            `predict`, a function from one observation to one action, or `"random"`. A run's
            result is noted there for the report, where it can be.
        perturb: `KIND:LEVEL`, once or as a list. They apply together.
        against: Other controllers, which meet the same starts and disturbances. A dictionary
            gives them names.
        noise: `KIND:LEVEL` or `KIND:LEVEL,LEVEL,...`, once or as a list. All levels run from the
            same starts. Each has an entry under `"noise"`, and the top-level figures are the
            first one's.
        env: The environment, needed unless a run came from a registered id. If it or its failure
            rule differs from the run's, `"env_differs"` says how, and the result stays out of
            the run.
        failure: The failure rule, needed when the run's was a function.
        state_space: The state space, for wide starts and pushes in a simulator of your own.
        parameters: What `physics` scales, in a simulator of your own.
        vote: The vote, needed when the run's was a function.
        **settings: Any field of `surefoot.core.settings.EvaluateSettings`, such as `policy`,
            `episodes`, `starts` or `seed`.
    """
    run = settings.pop("policy", None) if run is None else run
    asked, noises = parse(EvaluateSettings, settings), parse_specs(noise, NOISES)
    together, rows = parse_perturb(perturb), max(len(noises), 1)
    if twice := together.keys() & dict(noises):
        raise SurefootError(f"`perturb` and `noise` both hold {min(twice)}. Keep one of them.")
    subject, rivals = controller_of(run, asked.policy, vote), rivals_of(against)
    if asked.episodes * (rows + len(rivals)) > MOST_EPISODES:
        raise SurefootError(f"One call runs at most {MOST_EPISODES:,} episodes. Ask for fewer.")
    stored, task = subject.run, Task(env, failure, state_space, asked.episode_cap, parameters)
    compiled = asked.compiled and "physics" not in together and not subject.foreign
    with (
        simulator_for(stored, task, compiled) as simulator,
        closing(Bench(simulator, [subject, *rivals], asked.n_envs)) as bench,
    ):
        check_kinds(together, simulator)
        wide, rng = asked.starts == "uniform", stream(asked.seed, "evaluate")
        visited = (
            stored.visited_states(simulator.state_space, asked.seed) if wide and stored else ()
        )
        starts = join([draw_starts(simulator, asked.episodes, rng, wide, visited)] * rows)
        levels = levels_for(together, starts) | {
            kind: np.repeat([level * (own == kind) for own, level in noises], asked.episodes)
            for kind, _ in noises
        }
        if levels.keys() - WITHOUT_UNITS:
            bench.measure_units(asked.noise_units)
        job = Job(0, starts, levels)
        first = job.part(slice(asked.episodes))
        own, *others = bench.play([job, *(first._replace(who=i + 1) for i in range(len(rivals)))])
    has_rule = simulator.failure is not None
    each = [
        summarise(take(own.episodes, part), has_rule)
        for part in np.split(np.arange(len(starts.seed)), rows)
    ]
    failures, setup = bench.listed(own.failed)
    result: Evaluation = {
        **bench.subject(),
        "starts": asked.starts,
        "perturb": spell(together),
        "noise_units": asked.noise_units,
        "seed": asked.seed,
        **each[0],
        "steps": bench.steps,
        "noise": [
            {"kind": kind, "level": level, **s}
            for (kind, level), s in zip(noises, each, strict=False)
        ],
        "against": [
            rival(other.name, own.episodes, played.episodes, has_rule)
            for other, played in zip(rivals, others, strict=True)
        ],
        "failures": failures,
        "setup": setup,
    }
    if stored and not simulator.differs:
        kept = None if subject.policy is None else result
        count_test_steps(stored, simulator, bench.steps, bench.episodes, kept)
    return result


def closing_comparison(
    writer: RunWriter,
    simulator: Simulator,
    settings: Settings,
    vote: VoteFunction | None,
    others: Mapping[str, ControllerLike] | None = None,
) -> None:
    """Record how the delivered policy, the last checkpoint, random actions and `others` do.

    They have the same fresh starts, and the perturbations that the simulator is set to.
    """
    run, has_rule, count = writer.run, simulator.failure is not None, settings.eval_episodes
    same = vote is None and acting(run) == acting(run, "last")
    delivered = stored_controller(run, "delivered", vote)
    rivals = [RANDOM, *rivals_of(others, ["random"])]
    controllers = [delivered, *rivals, *([] if same else [stored_controller(run, "last")])]
    starts = draw_starts(simulator, count, stream(settings.seed, "closing"), wide=False)
    job = Job(0, starts, levels_for(simulator.perturb, starts))
    jobs = [job._replace(who=who) for who in range(len(controllers))]
    rest, jobs[1] = jobs[1].part(slice(_FEWEST_RANDOM, None)), jobs[1].part(slice(_FEWEST_RANDOM))
    with closing(Bench(simulator, controllers)) as bench:
        bench.deviations = simulator.deviations if simulator.perturb else None
        own, *played = bench.play(jobs)
        unsure = rival("", own.episodes, played[0].episodes, False)["comparison"]["verdict"]
        if unsure == "undecided" and count > _FEWEST_RANDOM:
            played[0] = joined([played[0], *bench.play([rest])])
    writer.count("evaluation", bench.steps, resets=bench.episodes)
    failures, setup = bench.listed(own.failed)
    of_last, voted = (own if same else played[-1]).episodes, run.summary.get("delivered", "last")
    result: Closing = {
        "compiled": simulator.jax_env is not None,
        "delivered": summarise(own.episodes, has_rule),
        "last": summarise(of_last, has_rule),
        "comparison": None if voted == "last" else compare(own.episodes, of_last),
        "perturb": spell(simulator.perturb),
        "noise_units": settings.noise_units,
        "against": [
            rival(other.name, own.episodes, theirs.episodes, has_rule)
            for other, theirs in zip(rivals, played, strict=False)
        ],
        "failures": failures,
        "setup": setup,
    }
    writer.manifest.results["closing"] = as_stored(result)
