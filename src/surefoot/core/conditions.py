"""Perturbations as users write them, such as `physics:0.2`."""

import math
from collections.abc import Collection, Iterable, Mapping

from surefoot.core.errors import SurefootError, suggestion

NOISES = ("gaussian", "linf", "l2", "l0")
LONGEST_DELAY = 100
HIGHEST = {
    **dict.fromkeys(NOISES, 1e30),
    "l0": 1,
    "bias": 1e30,
    "delay": LONGEST_DELAY,
    "actuator": 1,
    "push": 1e30,
    "physics": 0.99,  # a mass must stay above zero
}
"""Each kind's highest level."""

Specs = str | Iterable[str] | None
Levels = Mapping[str, Collection[float]]
"""Kinds that apply together, each with one level or with several for its episodes to share."""


def parse_specs(specs: Specs, kinds: Iterable[str] = HIGHEST) -> list[tuple[str, float]]:
    """Read `KIND:LEVEL` or `KIND:LEVEL,LEVEL,...`, once or several times."""
    if specs is None:
        return []
    found = []
    for spec in [specs] if isinstance(specs, str) or not isinstance(specs, Iterable) else specs:
        kind, _, levels = str(spec).lower().replace("∞", "inf").partition(":")
        if (kind := kind.strip()) not in kinds:
            raise SurefootError(
                f"{spec!r} cannot be applied.{suggestion(kind, kinds)} Write KIND:LEVEL or "
                f"KIND:LEVEL,LEVEL,... with a kind among {', '.join(kinds)}."
            )
        try:
            numbers = [float(level) for level in levels.split(",")]
        except ValueError:
            numbers = [math.nan]
        top, whole = HIGHEST[kind], kind == "delay"
        if not all(0 <= level <= top and not (whole and level % 1) for level in numbers):
            end = f"to {top}" if top < 1e30 else "up"
            raise SurefootError(
                f"{spec!r} cannot be applied. Write {kind}:LEVEL or {kind}:LEVEL,LEVEL,... with "
                f"{'whole steps' if whole else 'levels'} from 0 {end}, and one kind in each string."
            )
        found += [(kind, level) for level in numbers]
    return found


def parse_perturb(specs: Specs) -> dict[str, list[float]]:
    """The levels of each kind that has any above zero."""
    levels: dict[str, list[float]] = {}
    for kind, level in parse_specs(specs):
        levels.setdefault(kind, []).append(level)
    return {kind: levels[kind] for kind in HIGHEST if any(levels.get(kind, ()))}


def spell(levels: Levels) -> list[str]:
    """The specs that `parse_perturb` reads as `levels`."""
    return [f"{kind}:{','.join(f'{x:.15g}' for x in each)}" for kind, each in levels.items()]
