"""Playing a listed failure again.

A run's policy acts anew, as its actions do not depend on the batch. Any other controller's actions
come from the tape that its result holds.
"""

import base64
import json
import os
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import msgspec
import numpy as np

from surefoot.core.arrays import Actions, Array, Obs, PerMember, PerRow
from surefoot.core.conditions import parse_specs
from surefoot.core.errors import BadFile, SurefootError
from surefoot.core.records import Choice, Transitions, join, one_start
from surefoot.core.results import Failure, Setup
from surefoot.ensemble.voting import VoteFunction
from surefoot.envs.copies import open_plant
from surefoot.envs.deviations import Deviations
from surefoot.envs.perturbations import perturbed
from surefoot.envs.rollouts import rollout
from surefoot.envs.simulator import Simulator
from surefoot.envs.task import EnvLike, Task
from surefoot.envs.vector import VectorEnv, Wrapper
from surefoot.evaluation.controllers import RANDOM, Controller, Driver, stored_controller
from surefoot.evaluation.playing import TAPE_NUMBERS, checksum
from surefoot.runs.manifest import MAX_BYTES
from surefoot.runs.run import Run, RunLike
from surefoot.runs.verdict.evidence import stress_with

NO_RULE = (
    "This failure was judged by a rule of your own, and no code is stored. Pass it again as "
    "`failure_rule` (--failure-rule), or in a `surefoot.Task`."
)
_SOURCES = {"closing": "train", "evaluations": "evaluate", "stress": "stress"}


class Listed(NamedTuple):
    """One failure, with all that was kept to repeat it."""

    failure: Failure
    setup: Setup
    tape: str
    run: Run | None
    source: str  # the command that saw it, where that is known

    def task(self, env: EnvLike | None, rule: Any, state_space: Any, parameters: Any) -> Task:
        """What the user gave, and else what was stored. No stored name is ever imported."""
        setup = self.setup
        if env is None and setup["registered"] and setup["env"] in gym.registry:
            if setup["failure"] == "custom" and rule is None:
                raise SurefootError(NO_RULE)
            env = setup["env"]
        if env is None:
            raise SurefootError(
                f"This failure was in {setup['env']!r}, and no code is stored. Name the "
                "environment, with its failure rule, as `env` (--env module:factory)."
            )
        rule = rule or ("terminated" if setup["failure"] == "terminated" else None)
        return Task(env, rule, state_space, setup["episode_cap"], parameters)

    def controller(self, vote: VoteFunction | str | None) -> Controller:
        """What acts as the original did."""
        if (policy := self.setup["policy"]) is None:
            return Controller("tape", partial(_Taped, self.tape, self.failure["step"]))
        return stored_controller(self.run, policy, vote) if self.run else RANDOM


class Trace(NamedTuple):
    """An episode up to its failure."""

    seen: Transitions  # what the controller saw and asked for
    true: Transitions  # what the plant showed and was given
    members: PerRow
    risks: PerRow  # NaN unless they were taped
    exact: bool


def find_failure(given: RunLike | Mapping[str, Any], index: int, source: str | None) -> Listed:
    """From a result, its JSON file, or else the latest list that a run holds."""
    run, result, named = None, given, source or ""
    if not isinstance(given, Mapping | str | os.PathLike):
        raise SurefootError(
            "`replay` takes a run, or what `evaluate` or `stress` returned for any controller."
        )
    if not isinstance(given, Mapping):
        if (path := Path(given).expanduser()).is_file():
            result = _read(path)
        else:
            named, result = _latest(run := Run(given), source)
    try:
        setup, count = msgspec.convert(result["setup"], Setup), len(result["failures"])  # type: ignore[index]
        if index >= count:
            have = f"they are numbered from 0 to {count - 1:,}" if count else "none is listed"
            raise SurefootError(f"There is no failure {index:,}: {have}.")
        failure = msgspec.convert(result["failures"][index], Failure)  # type: ignore[index]
    except (msgspec.ValidationError, LookupError, TypeError) as error:
        raise BadFile(f"This is no result of `evaluate` or `stress` ({error!r}).") from error
    tape = setup["tapes"][index] if index < len(setup["tapes"]) else ""
    if setup["policy"] is None and not tape:
        raise SurefootError(
            f"Failure {index:,} cannot be repeated: a result keeps a controller's actions for the "
            f"first 2 MB of failures alone, here {sum(map(bool, setup['tapes'])):,}. Choose one of "
            "those, or `evaluate` under this one's conditions."
        )
    return Listed(failure, setup, tape, run or (Run(setup["run"]) if setup["run"] else None), named)


def _read(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is past {MAX_BYTES >> 20} MB")
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadFile(
            f"{path} is no result ({error}). Save one with: surefoot stress ... --json > FILE"
        ) from error


def _latest(run: Run, source: str | None) -> tuple[str, Any]:
    for key, stored in reversed(run.manifest.results.items()):
        if key in _SOURCES and source in (None, _SOURCES[key]):
            stored = stress_with(stored, "failures") if key == "stress" else stored
            for entry in reversed(stored) if isinstance(stored, list) else [stored]:
                if isinstance(entry, dict) and entry.get("failures"):
                    return _SOURCES[key], entry
    raise SurefootError(
        f"{run.path} lists no failure{f' from {source}' * bool(source)}. Look for some with "
        "`surefoot stress`. For a result that the run does not keep, pass that result."
    )


def repeat(
    simulator: Simulator,
    controller: Controller,
    listed: Listed,
    after: Callable[[int, Transitions], None],
) -> Trace:
    """Play the episode until it fails. `after` is told each step's number and true outcome."""
    failure, units = listed.failure, listed.setup["deviations"]
    levels = {kind: [level] for kind, level in parse_specs(failure["perturb"])}
    deviations: Any = units and Deviations(*(np.array(units[name]) for name in Deviations._fields))
    seen: list[Transitions] = []
    choices: list[tuple[int, float]] = []

    def act(obs: Obs, allowed: PerMember = None) -> Choice:
        choice = driver(obs)
        choices.append((choice.member[0], driver.risk))
        return choice

    def watch(_: PerRow, row: Transitions) -> bool:
        seen.append(row)
        after(len(seen), inner.rows[-1])
        return bool(row.failed[0])

    with open_plant(simulator, 1, levels) as plant:
        inner = _Overheard(plant)
        driver = controller.drive(perturbed(plant, levels, lambda: deviations, env=inner))
        start = one_start(failure["seed"], failure["state"]).cut_at(failure["step"])
        rollout(driver, act, start, watch=watch)
    last = seen[-1]
    same = np.isclose(checksum(last.next_obs).item(), failure["checksum"], rtol=1e-5, atol=0)
    exact = bool(last.failed[0] and len(seen) == failure["step"] and same)
    members, risks = np.array(choices).T
    return Trace(join(seen), join(inner.rows), members.astype(int), risks, exact)


class _Overheard(Wrapper):
    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.rows: list[Transitions] = []

    def step(self, envs: PerRow, actions: Actions) -> Transitions:
        self.rows.append(self.env.step(envs, actions))
        return self.rows[-1]


class _Taped(Driver):
    def __init__(self, tape: str, steps: int, env: VectorEnv) -> None:
        super().__init__(env)
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(tape), 4 * TAPE_NUMBERS)
            rows: Array = np.frombuffer(data, "<f4").reshape(steps, env.spaces.action_width + 2)
        except (ValueError, zlib.error) as error:
            raise BadFile(
                "The stored actions do not fit this environment. Pass the one that was tested."
            ) from error
        self._rows = iter(rows.copy())

    def __call__(self, obs: Obs, allowed: PerMember = None) -> Choice:
        row = next(self._rows)
        self.risk = row[-1]
        return Choice(row[None, :-2], row[-2:-1].astype(int))
