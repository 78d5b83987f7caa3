"""Measuring stored policies on fresh test episodes."""

from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

import numpy as np

from surefoot.core.arrays import stream
from surefoot.core.conditions import NOISES, parse_specs
from surefoot.core.errors import SurefootError, explaining_memory
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.records import join, take
from surefoot.core.results import Evaluation, Performance
from surefoot.core.settings import EvaluateSettings, Settings
from surefoot.core.state_space import StateSpace
from surefoot.core.statistics import compare, summarise
from surefoot.ensemble.delivery import stored_policy
from surefoot.ensemble.voting import VoteFunction
from surefoot.envs.copies import open_plant
from surefoot.envs.deviations import deviations_of
from surefoot.envs.identity.reopening import reopen_simulator
from surefoot.envs.perturbations import perturbed
from surefoot.envs.rollouts import draw_starts, rollout
from surefoot.envs.simulator import Simulator
from surefoot.envs.task import EnvLike, Task
from surefoot.runs.run import Run, RunLike
from surefoot.runs.writer import RunWriter

_MOST_EPISODES = 1_000_000
_KEPT_EVALUATIONS = 50


@explaining_memory()
def evaluate(
    run: RunLike,
    *,
    noise: str | Iterable[str] | None = None,
    env: EnvLike | None = None,
    failure: FailureRule | str | None = None,
    state_space: StateSpace | str | None = None,
    vote: VoteFunction | str | None = None,
    **settings: Any,
) -> Evaluation:
    """Run fresh episodes, and return their mean return and failure rate with 95% intervals.

    Args:
        run: The run's folder. The result is noted there for the report, where it can be.
        noise: `KIND:LEVEL` or `KIND:LEVEL,LEVEL,...`, once or as a list. All levels run in one
            batch from the same starts. Each has an entry under `"noise"`, and the top-level
            figures are the first one's.
        env: The environment, needed when the run did not come from a registered id. If it or
            its failure rule differs from the run's, `"env_differs"` says how, and the result
            stays out of the run.
        failure: The failure rule, needed when the run's was a function.
        state_space: The state space, for wide starts in a simulator of your own.
        vote: The vote, needed when the run's was a function.
        **settings: Any field of `surefoot.core.settings.EvaluateSettings`, such as `policy`,
            `episodes`, `starts` or `seed`.
    """
    asked, noises = parse(EvaluateSettings, settings), parse_specs(noise, NOISES)
    conditions = max(len(noises), 1)
    if asked.episodes * conditions > _MOST_EPISODES:
        raise SurefootError(f"One call runs at most {_MOST_EPISODES:,} episodes. Ask for fewer.")
    stored = Run(run)
    manifest = stored.manifest
    policy = stored_policy(stored, asked.policy, vote)
    task = Task(env, failure, state_space, asked.episode_cap)
    with closing(reopen_simulator(manifest, task, asked.compiled, any_variant=True)) as simulator:
        simulator.n_envs = asked.n_envs
        wide, rng = asked.starts == "uniform", stream(asked.seed, "evaluate")
        visited = stored.visited_states(simulator.state_space, asked.seed) if wide else ()
        starts = draw_starts(simulator, asked.episodes, rng, wide, visited)
        if noises:
            log = stored.sample(4096, stream(0, "sensors"))
            deviations = deviations_of(simulator, log.obs, log.state, asked.noise_units)
        levels = {
            kind: np.repeat([level * (own == kind) for own, level in noises], asked.episodes)
            for kind, _ in noises
        }
        with open_plant(simulator, asked.episodes * conditions) as plant:
            copies = perturbed(plant, levels, lambda: deviations, in_turn=True)
            episodes = rollout(copies, policy, join([starts] * conditions))
    each = [
        summarise(take(episodes, rows), simulator.failure is not None)
        for rows in np.split(np.arange(len(episodes.returns)), conditions)
    ]
    result: Any = {
        "policy": asked.policy,
        "starts": asked.starts,
        "noise_units": asked.noise_units,
        "seed": asked.seed,
        **each[0],
        "env": simulator.record.name,
        "env_differs": simulator.differs,
        "episode_cap": simulator.record.episode_cap,
        "compiled": simulator.jax_env is not None,
        "steps": int(episodes.lengths.sum()),
        "noise": [
            {"kind": kind, "level": level, **s}
            for (kind, level), s in zip(noises, each, strict=False)
        ],
    }
    if not result["env_differs"]:
        count_test_steps(stored, simulator, result["steps"], len(episodes.returns), result)
    return result


def closing_comparison(
    writer: RunWriter, simulator: Simulator, settings: Settings, vote: VoteFunction | None
) -> None:
    """Record how the delivered policy and the last checkpoint do from the same fresh starts."""
    run, has_rule, count = writer.run, simulator.failure is not None, settings.eval_episodes
    starts = draw_starts(simulator, count, stream(settings.seed, "closing"), wide=False)
    same = run.summary.get("delivered") != "ensemble"
    results = {}
    for name in ("last",) if same else ("last", "delivered"):
        results[name] = rollout(
            simulator, stored_policy(run, name, vote if name == "delivered" else None), starts
        )
        writer.count("evaluation", results[name].lengths.sum(), resets=count)
    last, delivered = results["last"], results.get("delivered", results["last"])
    writer.manifest.results["closing"] = {
        "compiled": simulator.jax_env is not None,
        "delivered": summarise(delivered, has_rule),
        "last": summarise(last, has_rule),
        "comparison": None if same else compare(delivered, last),
    }


def count_test_steps(
    run: Run, simulator: Simulator, steps: int, episodes: int, result: Evaluation | None = None
) -> None:
    """Enter steps in the ledger, and keep an evaluation of the policy that is still delivered.

    A run that is read-only, or in use, is measured all the same.
    """
    with suppress(SurefootError, OSError), RunWriter(run) as writer:
        manifest = writer.manifest
        if result:
            if manifest.status == "training" or manifest.policy != run.manifest.policy:
                return
            brief = _without_returns(result) | {"noise": [*map(_without_returns, result["noise"])]}
            earlier = manifest.results.get("evaluations", [])
            manifest.results["evaluations"] = [*earlier, brief][-_KEPT_EVALUATIONS:]
        writer.count("evaluation", steps, resets=episodes)
        writer.count_check(simulator)
        writer.commit()


def _without_returns(summary: Performance) -> dict[str, object]:
    return {name: value for name, value in summary.items() if name != "returns"}
