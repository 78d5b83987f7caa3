"""Noise levels, fixed before any comparison by a pilot on the baseline's policies.

They run from none to where the baseline has lost half its gain over a random policy.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from surefoot.core.errors import SurefootError
from surefoot.experiments.measure_settings import MeasureSettings
from surefoot.experiments.planning import Group
from surefoot.experiments.store import Outcome, Store
from surefoot.experiments.trials import Trial

_LADDER = 2.0 ** np.arange(-5, 4)  # in each coordinate's spread
_CHANCES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0)  # l0's level is a probability


def pilot_trials(group: Group) -> list[Trial]:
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
