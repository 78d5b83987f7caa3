"""From a definition to trials and jobs.

Open noise levels are fixed before any comparison, by a pilot on the baseline's policies. They run
from none to where the baseline has lost half its gain over a random policy.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from surefoot.core.ensemble_settings import EnsembleSettings, RiskSettings
from surefoot.core.errors import SurefootError, suggestion
from surefoot.core.options import parse
from surefoot.envs.task import Task, open_simulator
from surefoot.experiments import format1
from surefoot.experiments.definition import (
    TRAIN_KEYS,
    merge,
    parse_layout,
    parse_rebuild,
    parse_settings,
    plain_settings,
)
from surefoot.experiments.provenance import named_code, simulator_code
from surefoot.experiments.store import Outcome, Store
from surefoot.experiments.trials import Job, Layer, MeasureSettings, Training, TrialSpec, digest
from surefoot.training.budget import plan_job
from surefoot.training.opening import idle_settings
from surefoot.training.presets import resolve_settings

MAX_TRIALS = 100_000
_ENSEMBLE_KEYS = {field.name for field in dataclasses.fields(EnsembleSettings)} - {"ensemble"}
_VOTE_KEYS = _ENSEMBLE_KEYS - {field.name for field in dataclasses.fields(RiskSettings)}
_BYSTANDERS = {"presets", "eval_episodes", "tensorboard"}  # they change no resolved policy
_LADDER = 2.0 ** np.arange(-5, 4)  # in each coordinate's spread
_CHANCES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0)  # l0's level is a probability


@dataclass(frozen=True)
class Group:
    """One environment's methods, each as its first trial and its number of seeds."""

    methods: dict[str, tuple[TrialSpec, int]]
    baseline: str | None
    time_baseline: str | None

    def trials(self, method: str, count: int | None = None) -> list[TrialSpec]:
        """A method's trials, seed by seed."""
        first, seeds = self.methods[method]
        return [
            replace(first, seed=s, trainings=tuple(replace(t, seed=s) for t in first.trainings))
            for s in range(first.seed, first.seed + (count or seeds))
        ]


def plan(definition: Layer, overrides: Layer, quick: bool) -> dict[str, Group]:
    """Every environment's group. `overrides` come after all the definition's layers."""
    if not definition.get("envs") or not definition["methods"]:
        raise SurefootError("A sweep needs `envs` and `methods`, such as --envs CartPole-v1.")
    if len(definition["envs"]) * len(definition["methods"]) > MAX_TRIALS:
        raise _too_many()
    groups = {env: _group(definition, env, overrides, quick) for env in definition["envs"]}
    if sum(seeds for group in groups.values() for _, seeds in group.methods.values()) > MAX_TRIALS:
        raise _too_many()
    return groups


def jobs_for(trials: Iterable[TrialSpec], batch: int) -> list[Job]:
    """Jobs in the order of their seeds, so that a sweep that stops early is balanced."""
    trials = sorted(trials, key=lambda trial: trial.seed)
    joined = {run.recipe for t in trials if len(t.trainings) > 1 for run in t.trainings}
    grouped: dict[Any, dict[str, TrialSpec]] = defaultdict(dict)
    for trial in trials:
        run = trial.trainings[0]
        turn = (run.seed - trials[0].seed) // (batch if run.compiled else 1)
        key = ("joined", run.seed) if run.recipe in joined else (run.recipe, turn)
        grouped[key][trial.record] = trial
    return [Job(tuple(members.values())) for members in grouped.values()]


def _group(definition: Layer, env: str, overrides: Layer, quick: bool) -> Group:
    top = {key: value for key, value in definition.items() if key not in ("envs", "methods")}
    own, methods = definition["envs"][env], definition["methods"]
    layout = parse_layout(merge(top, own, overrides))
    inherited = {*layout.skip, *own.get("methods", {})}
    if "extends" not in definition:  # a study that it extends may know more methods
        _check_methods(inherited, methods)
    _check_methods(filter(None, (layout.baseline, layout.time_baseline)), methods)
    layers = {}
    for method, given in methods.items():
        stack = [{"env": env}, top, own, given, own.get("methods", {}).get(method, {})]
        smaller = [layer.get("quick", {}) for layer in stack if quick]
        if method not in layout.skip:
            layers[method] = merge(*stack, *smaller, overrides)
    trainings = {method: _training(layer) for method, layer in layers.items()}
    planned = {name: _first_trial(env, name, layer, trainings) for name, layer in layers.items()}
    baseline = layout.baseline or next(iter(layers), None)
    return Group(planned, baseline, layout.time_baseline or baseline)


def _training(layer: Layer) -> Training:
    """Resolve presets and defaults here, so that settings which agree name the same run."""
    layout, asked = parse_layout(layer), parse_settings(layer)
    task: Layer = {"env": layout.env, "failure": layout.failure, "state_space": layout.state_space}
    unused = _VOTE_KEYS if asked.ensemble == "none" else set()
    given = {"eval_episodes": 0} | {key: layer[key] for key in set(layer) & TRAIN_KEYS - unused}
    simulator = open_simulator(Task(**task, episode_cap=asked.episode_cap), asked.compiles)
    with closing(simulator):
        # A setting that methods or environments share goes only to those that read it.
        idle = idle_settings(resolve_settings(plain_settings(given), simulator), simulator)
        given = {key: value for key, value in given.items() if key not in idle}
        settings = plan_job(plain_settings(given), simulator, {}).settings
        code = digest(simulator_code(simulator), named_code(task | given))
        former = format1.recipe(task, layer, simulator)
    resolved = dataclasses.asdict(settings)
    resolved["starts"] = given.get("starts", resolved["starts"])  # a selector's own name
    deciding = {k: resolved[k] for k in set(resolved) - unused - _BYSTANDERS}
    recipe = digest(task, deciding, code)
    return Training(task, given, code, recipe, former, bool(simulator.jax_env), layout.first_seed)


def _first_trial(
    env: str, method: str, layer: Layer, trainings: Mapping[str, Training]
) -> tuple[TrialSpec, int]:
    layout, measure = parse_layout(layer), parse(MeasureSettings, layer.get("measure", {}))
    _check_methods(layout.runs_of, trainings)
    runs = tuple(trainings[name] for name in layout.runs_of or (method,))
    rebuild = None
    if "rebuild" in layer:
        rebuild = {key: layer[key] for key in set(layer) & _ENSEMBLE_KEYS} | layer["rebuild"]
    elif len(runs) > 1:
        raise SurefootError(f"{method} joins several runs, so it needs a `rebuild` table.")
    searches = measure.steps_to_threshold or measure.policy == "first-solved" or measure.subsets
    if searches and measure.threshold is None:
        raise SurefootError(f"Measuring {method} on {env} this way needs `measure.threshold`.")
    own = trainings[method]
    built = None if rebuild is None else dataclasses.asdict(parse_rebuild(rebuild))
    key = digest(own.task, [run.recipe for run in runs], built, own.code, named_code(rebuild or {}))
    recipes = tuple(run.format1_recipe for run in runs)
    former = recipes, format1.policy_key(own.task, recipes, rebuild)
    trial = TrialSpec(
        env, method, layout.first_seed, own.task, runs, rebuild, measure, key, own.code, former
    )
    return trial, layout.seeds


def _check_methods(names: Iterable[str], known: Mapping[str, Any]) -> None:
    for name in names:
        if name not in known:
            raise SurefootError(
                f"The sweep has no method {name!r}.{suggestion(name, known)} "
                f"Its methods are: {', '.join(known)}."
            )


def _too_many() -> SurefootError:
    return SurefootError(f"One sweep holds at most {MAX_TRIALS:,} trials. Split it in several.")


def pilot_trials(group: Group) -> list[TrialSpec]:
    """The trials that must come first, if the group leaves any noise levels open."""
    specs = [spec for trial, _ in group.methods.values() for spec in trial.measure.noise]
    kinds = sorted({spec for spec in specs if ":" not in spec})
    if not kinds:
        return []
    if group.baseline not in group.methods:
        raise SurefootError("Noise levels come from the `baseline`, so it cannot be skipped.")
    asked = group.methods[group.baseline][0].measure
    measure = MeasureSettings(
        policy=asked.policy,
        episodes=asked.episodes,
        starts=asked.starts,
        threshold=asked.threshold,
        checkpoint_episodes=asked.checkpoint_episodes,
        noise=tuple(_spec(kind, _CHANCES if kind == "l0" else _LADDER) for kind in kinds),
        noise_episodes=-(-asked.noise_episodes // asked.pilot_seeds),
    )
    trials = group.trials(group.baseline, asked.pilot_seeds)
    return [replace(trial, measure=measure, pilot=True) for trial in trials]


def with_levels(group: Group, store: Store) -> Group | None:
    """The group with every noise level stated, or None while its pilot is unfinished."""
    pilots = pilot_trials(group)
    if not all(map(store.is_done, pilots)):
        return None
    outcomes = [store.read(trial.record) or {} for trial in pilots]

    def stated(spec: str, count: int) -> str:
        if ":" in spec:
            return spec
        return _spec(spec, np.linspace(0, _top_level(spec, outcomes), count + 1)[1:])

    methods = {}
    for name, (trial, seeds) in group.methods.items():
        noise = tuple(stated(spec, trial.measure.noise_levels) for spec in trial.measure.noise)
        methods[name] = replace(trial, measure=replace(trial.measure, noise=noise)), seeds
    return replace(group, methods=methods)


def half_gain_level(levels: Sequence[float], returns: Sequence[float], random: float) -> float:
    """Where a curve first falls halfway from its start to `random`; else its last level."""
    half = (returns[0] + random) / 2
    below = [index for index, value in enumerate(returns) if value <= half]
    if not below or below[0] == 0:
        return levels[-1]
    around = [below[0], below[0] - 1]
    return float(np.interp(half, np.take(returns, around), np.take(levels, around)))


def _top_level(kind: str, outcomes: Sequence[Outcome]) -> float:
    curves = [outcome["noise"][kind] for outcome in outcomes]
    returns = np.mean([curve["y"] for curve in curves], axis=0)
    random = float(np.mean([outcome["random_return"] for outcome in outcomes]))
    return float(f"{half_gain_level(curves[0]['x'], returns, random):.2g}")


def _spec(kind: str, levels: Sequence[float] | np.ndarray) -> str:
    return f"{kind}:{','.join(f'{level:.6g}' for level in levels)}"
