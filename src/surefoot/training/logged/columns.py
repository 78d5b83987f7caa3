"""Which of a table's columns hold what, from their names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from surefoot.core.discrete import MASKS
from surefoot.core.errors import BadFile
from surefoot.core.parts import Part
from surefoot.envs.names import built_in_names
from surefoot.envs.simulator import Simulator
from surefoot.training.logged.rows import width

REWARD = ("reward", "rewards", "rew")
_OBSERVATION = ("obs", "observation", "observations", "state")
_ACTION = ("action", "actions", "act")
_NEXT = ("next_{}", "{}_next", "new_{}")
_SINGLE = {
    "reward": REWARD,
    "terminated": ("terminated", "termination", "terminations", "terminal", "terminals"),
    "truncated": ("truncated", "truncation", "truncations", "timeout", "timeouts"),
    "done": ("done", "dones"),
    "failed": ("failed", "failure"),
    "episode": ("episode", "episode_id", "episode_index", "episode_number", "ep"),
    "step": ("step", "timestep", "step_id", "step_index"),
    "time": ("time", "timestamp", "t"),
}
_UNIT = re.compile(r"(?<=\S)\s*[(\[][^()\[\]]*[^\d\s,()\[\]][^()\[\]]*[)\]]\s*$")
_MOST_NAMED = 6


def key(name: str) -> str:
    """What the spellings of a name share: `Obs 0`, `obs_00`, `obs[0]` and `obs0 (m/s)` have one."""
    name = name[:200] if re.search(r"\[['\"]", name) else _UNIT.sub("", name[:200])
    words = re.findall(r"\d+|[^\W\d_]+", name.casefold())
    return "".join(f"#{int(word)}" if word.isdecimal() else word for word in words)


@dataclass(frozen=True)
class Columns:
    """Positions in the header. `next_obs` and `mask` may be empty."""

    obs: list[int]
    next_obs: list[int]
    action: list[int]
    mask: list[int]
    single: dict[str, int]  # those of `_SINGLE` that the table has


@dataclass(frozen=True)
class _Naming:
    """One way to name a group of columns, with the names that only a wider group would have."""

    names: Sequence[str]
    beyond: Sequence[str] = ()


def find_columns(header: Sequence[str], simulator: Simulator, source: object) -> Columns:
    """The columns that the task needs. Those that a name of the user's takes serve nothing else."""
    spaces, free = simulator.spaces, _Header(header, source)
    known = built_in_names(simulator)
    seen, taken = (simulator.observation_names, known[0]), (simulator.action_names, known[1])
    obs = free.group("observation", [*_namings(spaces.observation, _OBSERVATION, seen, "{}")])
    action = free.group("action", [*_namings([spaces.action], _ACTION, taken, "{}")])
    after = [n for form in _NEXT for n in _namings(spaces.observation, _OBSERVATION, seen, form)]
    next_obs = free.group("next observation", after, needed=False)
    flags = Part(shape=(sum(spaces.action.nvec) or spaces.action.categories,))
    masks = [*_namings([flags], (*MASKS, "mask"), ((), ()), "{}")]
    mask = free.group("action mask", masks, needed=False) if spaces.masked else []
    found = {role: free.first(names) for role, names in _SINGLE.items()}
    if found["reward"] is None:
        raise BadFile(f"{source} needs a `reward` column beside its observations and actions.")
    return Columns(
        obs, next_obs, action, mask, {r: at for r, at in found.items() if at is not None}
    )


def _namings(
    parts: Sequence[Part], prefixes: Sequence[str], given: Sequence[Sequence[str]], form: str
) -> Iterator[_Naming]:
    """Every way to name the parts' numbers, in order of preference. `form` marks successors.

    `given` holds the user's names, which come first, and a known task's, which come last.
    """
    size = sum(map(width, parts))
    own, known = (
        [_Naming([form.format(_UNIT.sub("", n) if form != "{}" else n) for n in names])]
        * (len(names) == size)
        for names in given
    )
    yield from own
    layouts = [[(prefix, size)] for prefix in prefixes]
    if parts[0].path:
        stems = ["_".join(map(str, part.path)) for part in parts]
        for prefix in ("", *prefixes)[not isinstance(parts[0].path[0], str) :]:
            named = (f"{prefix}_{stem}".lstrip("_") for stem in stems)
            layouts.insert(
                bool(prefix) * len(layouts), [*zip(named, map(width, parts), strict=True)]
            )
    for layout in layouts:
        bare = (True, False) if any(count == 1 for _, count in layout) else (False,)
        for first, unnumbered, outside in product((0, 1), bare, {False, form.startswith("{}_")}):
            names, beyond = [], []
            for stem, count in layout:
                pattern = form.format(f"{stem}_#") if outside else f"{form.format(stem)}_#"
                numbered = [_numbered(pattern, i) for i in range(first, first + count + 1)]
                names += [form.format(stem)] if unnumbered and count == 1 else numbered[:-1]
                beyond += numbered[-1:] * (count > 1 or not unnumbered)
            yield _Naming(names, beyond)
    yield from known


def _numbered(pattern: str, index: int) -> str:
    return str(index).join(pattern.rsplit("#", 1))


class _Header:
    """The columns that nothing has taken yet."""

    def __init__(self, names: Sequence[str], source: object) -> None:
        self._names, self._source = names, source
        self._free: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self._free.setdefault(key(name), []).append(position)

    def _matches(self, name: str) -> list[int]:
        """Letter case and units count only where they tell two columns apart, like T and t."""
        alike = self._free.get(key(name), [])
        return [at for at in alike if self._names[at] == name] or alike

    def _take(self, name: str) -> int:
        matches = self._matches(name)
        if len(matches) != 1:
            places = " and ".join(str(at + 1) for at in matches)
            found = f"columns {places} are both" if matches else "no further column is"
            raise BadFile(f"In {self._source}, {found} named `{name}`. Give each its own name.")
        position = matches[0]
        self._free[key(name)].remove(position)
        return position

    def first(self, names: Sequence[str]) -> int | None:
        return next((self._take(name) for name in names if self._matches(name)), None)

    def group(self, role: str, namings: Sequence[_Naming], needed: bool = True) -> list[int]:
        lacking = [[name for name in n.names if not self._matches(name)] for n in namings]
        missing, naming = min(zip(lacking, namings, strict=True), key=lambda pair: len(pair[0]))
        size = len(naming.names)
        if len(missing) == size and not needed:
            return []
        if missing:
            undecoded = any("\ufffd" in name for name in self._names)
            raise BadFile(
                f"{self._source} lacks {_listed(missing)} of the task's {size} {role} columns. "
                f"Its columns are {_listed(self._names, 30)}. "
                + (
                    "Some of their letters are not UTF-8: save it as 'CSV UTF-8'."
                    if undecoded
                    else "Give each number a column, and rename them or pass their names as "
                    "Task(observation_names=..., action_names=...)."
                )
            )
        positions = [self._take(name) for name in naming.names]
        if extra := [self._names[at] for name in naming.beyond for at in self._matches(name)]:
            raise BadFile(
                f"{self._source} does not fit the task: it has {_listed(extra)}, but the task's "
                f"{role} ends at `{naming.names[-1]}`. Pass this task's own data."
            )
        return positions


def _listed(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return ", ".join(f"`{name[:40]}`" for name in names[:most]) + more
