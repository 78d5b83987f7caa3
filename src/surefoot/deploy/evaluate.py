"""Measuring stored policies on fresh episodes, which choose nothing."""

import dataclasses
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.errors import SurefootError, explaining_memory
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.records import join, take
from surefoot.core.settings import EvaluateSettings
from surefoot.core.state_space import StateSpace
from surefoot.ensemble.build import visited_states
from surefoot.ensemble.critic import without_idle_members
from surefoot.ensemble.delivery import stored_policy
from surefoot.ensemble.own import VoteFunction
from surefoot.envs.reopening import reopen_simulator
from surefoot.envs.simulator import Simulator
from surefoot.envs.task import EnvLike, Task
from surefoot.evaluation.noise import Sensors, distortion, parse_noise
from surefoot.evaluation.rollouts import draw_starts, rollout
from surefoot.evaluation.statistics import compare, summarise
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
) -> dict[str, Any]:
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
    asked, noises = parse(EvaluateSettings, settings), parse_noise(noise)
    conditions = max(len(noises), 1)
    if asked.episodes * conditions > _MOST_EPISODES:
        raise SurefootError(f"One call runs at most {_MOST_EPISODES:,} episodes. Ask for fewer.")
    stored = Run(run)
    manifest = stored.manifest
    policy = without_idle_members(stored_policy(stored, asked.policy, vote))
    task = Task(env, failure, state_space, asked.episode_cap)  # type: ignore[arg-type]
    with closing(reopen_simulator(manifest, task, asked.compiled, any_variant=True)) as simulator:
        wide, rng = asked.starts == "uniform", stream(asked.seed, "evaluate")
        visited = visited_states(stored, simulator, asked.seed) if wide else ()
        starts = draw_starts(simulator, asked.episodes, rng, wide, visited)
        distort = None
        if noises:
            sensors = _sensors(stored, simulator, asked.noise_units)
            distort = distortion(noises, asked.episodes, sensors, rng)
        episodes = rollout(simulator, policy, join([starts] * conditions), distort=distort)
    each = [
        summarise(take(episodes, rows), simulator.failure is not None)
        for rows in np.split(np.arange(len(episodes.returns)), conditions)
    ]
    result = dataclasses.asdict(asked) | each[0]
    result |= {
        "env": simulator.record.name,
        "env_differs": simulator.differs,
        "episode_cap": simulator.record.episode_cap,
        "compiled": simulator.port is not None,
        "steps": int(episodes.lengths.sum()),
        "noise": [n._asdict() | summary for n, summary in zip(noises, each, strict=False)],
    }
    if not result["env_differs"]:
        _note_in_run(stored, simulator, result, len(episodes.returns))
    return result


def closing_comparison(writer: RunWriter, simulator: Simulator, count: int, seed: int) -> None:
    """Record how the delivered policy and the last checkpoint do from the same fresh starts."""
    run, has_rule = writer.run, simulator.failure is not None
    starts = draw_starts(simulator, count, stream(seed, "closing"), wide=False)
    same = run.summary.get("delivered") != "ensemble"
    results = {}
    for name in ("last",) if same else ("last", "delivered"):
        results[name] = rollout(simulator, without_idle_members(stored_policy(run, name)), starts)
        writer.count("evaluation", results[name].lengths.sum(), resets=count)
    last, delivered = results["last"], results.get("delivered", results["last"])
    writer.manifest.results["closing"] = {
        "compiled": simulator.port is not None,
        "delivered": summarise(delivered, has_rule),
        "last": summarise(last, has_rule),
        "comparison": None if same else compare(delivered, last),
    }


def _sensors(run: Run, simulator: Simulator, units: str) -> Sensors:
    """Ranges and spreads over the state box, which all runs share, or else over the run's log."""
    space, spaces, rng = simulator.state_space, simulator.spaces, stream(0, "sensors")
    obs: Array
    if space and space.has_box and space.observe:
        obs, _ = spaces.flatten(space.observe(space.sample(4096, rng)))
    else:
        obs = run.sample(4096, rng).obs
    unit = obs.std(0) if units == "spread" else np.ones(spaces.obs_size)
    return Sensors(unit, obs.min(0), obs.max(0))


def _note_in_run(run: Run, simulator: Simulator, result: dict[str, Any], episodes: int) -> None:
    """A run that is read-only, or still in training, is measured all the same."""
    with suppress(SurefootError, OSError), RunWriter(run) as writer:
        manifest = writer.manifest
        if manifest.status != "training" and manifest.policy == run.manifest.policy:
            brief = _without_returns(result) | {"noise": [*map(_without_returns, result["noise"])]}
            earlier = manifest.results.get("evaluations", [])
            manifest.results["evaluations"] = [*earlier, brief][-_KEPT_EVALUATIONS:]
            writer.count("evaluation", result["steps"], resets=episodes)
            writer.count_check(simulator)
            writer.commit()


def _without_returns(summary: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in summary.items() if name != "returns"}
