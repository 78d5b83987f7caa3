"""Measuring one trial. Every evaluation is stored, so trials that overlap share them."""

import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.errors import SurefootError
from surefoot.core.records import Choice
from surefoot.core.results import Evaluation
from surefoot.ensemble.rebuild import build_ensemble, idle_in_ensemble
from surefoot.envs.gridworld_maps import failure_map
from surefoot.envs.rollouts import draw_starts, rollout
from surefoot.envs.spaces import adopt_mask
from surefoot.envs.task import Task, open_simulator
from surefoot.evaluation.evaluate import evaluate
from surefoot.evaluation.filing import as_stored
from surefoot.evaluation.quality import risk_quality
from surefoot.experiments.definition import parse_rebuild
from surefoot.experiments.store import Outcome, Store, error_text
from surefoot.experiments.trials import Layer, TrialSpec, digest
from surefoot.policies.policy import load
from surefoot.runs.run import Run

_PILOT_SEEDS = 1 << 40  # added to a pilot's seed, so that no result rests on its episodes


def measure(store: Store, trial: TrialSpec) -> Outcome:
    """Everything that the trial's settings ask for."""
    measurer, asked = _Measurer(store, trial), trial.measure
    run, policy = measurer.delivering_run(), asked.policy
    if policy == "first-solved":
        policy = measurer.solved_or_best()
    final = measurer.evaluate(run, policy, asked.episodes)
    trained = run.ledger.get("training", run.rows)
    alone = isinstance(policy, int)  # a checkpoint owes nothing to the steps after it
    outcome = {
        "run": run.path.relative_to(store.path).as_posix(),
        "return": final["mean_return"],
        "failure_rate": final["failure_rate"],
        "steps": run.manifest.checkpoints[int(policy)].step if alone else trained,
        "extra_steps": 0 if alone else run.steps - trained,
        "seconds": measurer.seconds(),
    }
    if asked.threshold is not None:
        outcome["solved"] = final["mean_return"] >= asked.threshold
    if asked.steps_to_threshold:
        first = measurer.first_solved()
        outcome["steps_to_threshold"] = run.steps if outcome["solved"] else None
        if first is not None:
            outcome["steps_to_threshold"] = measurer.trained.manifest.checkpoints[first].step
    if asked.curve:
        outcome["curve"] = measurer.curve(run)
    if asked.noise:
        outcome["noise"] = measurer.noise(run, policy)
    if trial.pilot:
        outcome["random_return"] = measurer.random_return()
    if asked.subsets:
        outcome["subsets"] = run.summary.get("subsets", [])
    if asked.risk_episodes:
        outcome["risk"] = measurer.risk(run)
    if asked.failure_map:
        outcome["failure_map"] = measurer.failure_map(run, policy)
    return outcome


class _Measurer:
    """One trial's runs, and the measurements that can be made of them."""

    def __init__(self, store: Store, trial: TrialSpec) -> None:
        self._store, self._trial, self._asked = store, trial, trial.measure
        self._folder, self._task = trial.trainings[0].folder, trial.task
        self._sources = [store.path / run.folder / "run" for run in trial.trainings]
        self._seed = trial.seed + _PILOT_SEEDS * trial.pilot
        self._glance = self._asked.checkpoint_episodes or self._asked.episodes
        self._rebuilt = f"{self._folder}/ensembles/{trial.policy_key}"
        self.trained = Run(self._sources[0])

    def delivering_run(self) -> Run:
        """The trained run, or the one that the trial builds from it."""
        if self._trial.rebuild is None:
            return self.trained
        path = self._store.path / self._rebuilt

        def build() -> Outcome:
            began = time.perf_counter()
            self._rebuild(path, None)
            return {"seconds": time.perf_counter() - began}

        self._store.remember(f"{self._rebuilt}.json", build)
        return Run(path)

    def seconds(self) -> float | None:
        """The wall time of training and rebuilding. It is unknown for a resumed run."""
        names = [f"{run.folder}/training.json" for run in self._trial.trainings]
        names += [] if self._trial.rebuild is None else [f"{self._rebuilt}.json"]
        parts: list[Any] = [(self._store.read(name) or {}).get("seconds") for name in names]
        return None if None in parts else sum(parts)

    def evaluate(self, run: Run, policy: str | int, episodes: int, **more: Any) -> Outcome:
        """Fresh episodes in the real simulator. Methods that share a seed share their starts."""
        options = self._options(policy, episodes) | more
        key = digest(run.path.name, self._trial.code, self._task, options)
        name = f"{self._folder}/evaluations/{key}.json"
        return self._store.remember(name, lambda: as_stored(evaluate(run, **self._task, **options)))

    def first_solved(self) -> int | None:
        """The first checkpoint that reaches the threshold. Later ones are not measured."""
        threshold = self._asked.threshold
        for index in range(len(self.trained.manifest.checkpoints)):
            interval = self.evaluate(self.trained, index, self._glance)["return_interval"]
            if interval is None or interval[1] >= threshold:
                full = self.evaluate(self.trained, index, self._asked.episodes)
                if full["mean_return"] >= threshold:
                    return index
        return None

    def solved_or_best(self) -> int:
        """Where training would stop if it went on until the task was solved."""
        first, count = self.first_solved(), len(self.trained.manifest.checkpoints)
        if first is not None:
            return first
        returns = [
            self.evaluate(self.trained, index, self._glance)["mean_return"]
            for index in range(count)
        ]
        return int(np.argmax(returns))

    def curve(self, run: Run) -> dict[str, list[float]]:
        """Single checkpoints, or the ensemble as it could have been built at each of them."""
        checkpoints, points = self.trained.manifest.checkpoints, self._asked.curve
        count = len(checkpoints)
        indices = np.unique(np.linspace(count, 0, min(points, count), endpoint=False).round()) - 1
        curve: dict[str, list[float]] = {"x": [], "y": []}
        for index in map(int, indices):
            if self._trial.rebuild is None:
                point = self.evaluate(run, index, self._glance)
            elif index == count - 1:
                point = self.evaluate(run, self._asked.policy, self._glance)
            else:
                point = self._as_of(checkpoints[index].step)
            curve["x"].append(checkpoints[index].step)
            curve["y"].append(point["mean_return"])
        return curve

    def noise(self, run: Run, policy: str | int) -> dict[str, dict[str, list[float]]]:
        """For each kind, mean return against level, from no noise up."""
        episodes, specs = self._asked.noise_episodes, self._asked.noise
        clean = self.evaluate(run, policy, episodes)["mean_return"]
        rows = self.evaluate(run, policy, episodes, noise=specs, noise_units="spread")["noise"]
        curves: dict[str, dict[str, list[float]]] = {}
        for row in sorted(rows, key=lambda row: row["level"]):
            if row["level"] > 0:
                curve = curves.setdefault(row["kind"], {"x": [0.0], "y": [clean]})
                curve["x"].append(row["level"])
                curve["y"].append(row["mean_return"])
        return curves

    def random_return(self) -> float:
        """The mean return of uniformly random actions."""
        task = Task(**self._task, episode_cap=self.trained.manifest.task.episode_cap)
        rng = stream(self._seed, "random policy")
        with closing(open_simulator(task, compiled=False)) as simulator:
            if self.trained.manifest.spaces.masked:
                adopt_mask(simulator)

            def act(obs: Array, allowed: Array = None) -> Choice:
                actions = simulator.spaces.random_actions(len(obs), rng, obs)
                return Choice(actions, np.zeros(len(obs)))

            starts = draw_starts(simulator, self._asked.noise_episodes, rng, wide=False)
            return float(rollout(simulator, act, starts).returns.mean())

    def risk(self, run: Run) -> Mapping[str, Any]:
        """How well the stated probability of failure holds."""
        options: Layer = {
            "episodes": self._asked.risk_episodes,
            "seed": self._seed,
            "compiled": False,
        }
        try:
            return risk_quality(run, miss_rate=self._asked.miss_rate, **options, **self._task)
        except SurefootError as refusal:  # too few failures for a threshold still leave a risk
            text = error_text(self._trial, str(refusal))
            return risk_quality(run, **options, **self._task) | {"refusal": text}

    def failure_map(self, run: Run, policy: str | int) -> list[list[str]]:
        """A gridworld's cells, marked where the policy fails from them."""
        with closing(open_simulator(Task(**self._task))) as simulator:
            picture = str(failure_map(simulator.env, load(run, policy)))
        return [[mark.strip(".") for mark in row] for row in picture.splitlines()]

    def _options(self, policy: str | int, episodes: int) -> Layer:
        fixed = {"starts": self._asked.starts, "seed": self._seed, "compiled": False}
        return {"policy": policy, "episodes": episodes, **fixed}

    def _as_of(self, step: int) -> Outcome:
        options = self._options(self._asked.policy, self._glance)

        def build_and_evaluate() -> Evaluation:
            with tempfile.TemporaryDirectory() as folder:  # each would hold a copy of the log
                return as_stored(
                    evaluate(self._rebuild(Path(folder), step), **self._task, **options)
                )

        name = f"{self._folder}/evaluations/{digest(self._trial.policy_key, step, options)}.json"
        return self._store.remember(name, build_and_evaluate)

    def _rebuild(self, out: Path, as_of: int | None) -> Run:
        given: Layer = {"as_of": as_of, "seed": self._trial.seed}
        rebuild = self._trial.rebuild or {}
        idle = idle_in_ensemble(parse_rebuild(rebuild))
        given |= {"compiled": self._trial.trainings[0].compiled, **rebuild, **dict.fromkeys(idle)}
        # A crash may have left an ensemble there.
        return build_ensemble(self._sources, out=out, overwrite=True, **self._task, **given)
