"""Playing controllers' episodes in one process, and noting the failures."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import numpy as np

from surefoot.core.arrays import Obs, PerMember, PerRow
from surefoot.core.conditions import Levels, spell
from surefoot.core.errors import SurefootError
from surefoot.core.records import Choice, Episodes, Starts, Transitions, join, take
from surefoot.core.results import Failure
from surefoot.envs.copies import open_plant
from surefoot.envs.deviations import Deviations
from surefoot.envs.perturbations import drawn, perturbed
from surefoot.envs.physics import BadParameter
from surefoot.envs.rollouts import rollout
from surefoot.envs.simulator import Simulator
from surefoot.envs.vector import Plant
from surefoot.evaluation.controllers import Controller, Driver
from surefoot.runs.privacy import without_paths

TAPE_NUMBERS = 1 << 23  # that are held at once, for the episodes under way
TAPE_BYTES = 1 << 21  # of the failures' tapes in one result
OF_THE_PLANT = ("physics", "push")  # even at level 0 they touch it, so a replay needs them


class Job(NamedTuple):
    """Episodes of one controller. Each kind in `levels` has a level for each."""

    who: int
    starts: Starts
    levels: Mapping[str, PerRow] = {}
    fragile: bool = False  # an exception is a result, as an extreme level may cause one

    def part(self, rows: slice) -> "Job":
        """Some of its episodes."""
        levels = {kind: each[rows] for kind, each in self.levels.items()}
        return self._replace(starts=take(self.starts, rows), levels=levels)


def levels_for(perturb: Levels, starts: Starts) -> dict[str, PerRow]:
    """Each episode's level of each kind."""
    shape = starts.seed.shape
    return {k: np.broadcast_to(drawn(k, each, starts), shape) for k, each in perturb.items()}


class Failed(NamedTuple):
    """A failure, and what its controller did if that cannot be made again."""

    failure: Failure
    tape: str


class Played(NamedTuple):
    """What came of a job. After an `error`, only the lengths of its episodes hold."""

    episodes: Episodes
    failed: list[Failed]
    error: str | None = None


def joined(parts: Sequence[Played]) -> Played:
    """Jobs' results, one after another."""
    error = next((part.error for part in parts if part.error), None)
    failed = [each for part in parts for each in part.failed]
    return Played(join([part.episodes for part in parts]), failed, error)


def checksum(obs: Obs) -> PerRow:
    """A number that tells each observation from others."""
    return (obs * np.sqrt(np.arange(2, obs.shape[1] + 2))).sum(axis=1)


class Player:
    """Plays jobs. The simulator's copies last from one to the next."""

    def __init__(
        self, controllers: Sequence[Controller], deviations: Deviations | None, simulator: Simulator
    ) -> None:
        self._controllers, self._simulator = controllers, simulator
        self._deviations: Any = deviations
        self._plants: dict[bool, tuple[int, Plant, ExitStack]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for *_rest, stack in self._plants.values():
            stack.close()

    def __call__(self, job: Job) -> Played:
        count, controller = len(job.starts.seed), self._controllers[job.who]
        plant = self._plant(1 if controller.foreign else count, job)
        driver = controller.drive(perturbed(plant, job.levels, lambda: self._deviations, True))
        taped = job.who == 0 and controller.policy is None  # only the first one's are replayed
        witness = _Witness(driver, job, self._simulator.record.episode_cap * taped)
        try:
            episodes = rollout(driver, witness, job.starts, watch=witness.watch)
        except Exception as error:
            if not job.fragile or isinstance(error, BadParameter):
                raise
            # Another's message may quote a secret, and this one is stored.
            told = without_paths(str(error)) if isinstance(error, SurefootError) else "."
            nothing = np.zeros(count)
            episodes = Episodes(nothing, witness.lengths, nothing > 0, nothing)
            return Played(episodes, [], f"{type(error).__name__}{': ' * (told != '.')}{told}")
        return Played(episodes, [failed for _, failed in sorted(witness.failed.items())])

    def _plant(self, count: int, job: Job) -> Plant:
        compiled = bool(self._simulator.jax_env) and "physics" not in job.levels
        held = self._plants.get(compiled)
        if held is None or held[0] < count or compiled:  # that one costs nothing to make
            if held:
                held[2].close()
            stack = ExitStack()
            plant = stack.enter_context(open_plant(self._simulator, count, job.levels))
            held = self._plants[compiled] = count, plant, stack
        return held[1]


class _Witness:
    """Passes on a driver's choices, tapes up to `length` of them, and notes first failures."""

    def __init__(self, driver: Driver, job: Job, length: int) -> None:
        self._driver, self._job, self._room = driver, job, TAPE_BYTES
        self.lengths = np.zeros(len(job.starts.seed), int)
        self.failed: dict[int, Failed] = {}
        width = driver.spaces.action_width + 2  # with the member and the risk
        length = min(length, TAPE_NUMBERS // (driver.size * width))
        self._tape = np.zeros((driver.size, length, width), np.float32)

    def __call__(self, obs: Obs, allowed: PerMember = None) -> Choice:
        self._choice = self._driver(obs)
        return self._choice

    def watch(self, episodes: PerRow, rows: Transitions) -> None:
        """A `Watch`."""
        age, envs, (action, member) = self.lengths[episodes], self._driver.envs, self._choice
        self.lengths[episodes] = age + 1
        if length := self._tape.shape[1]:
            at = envs, np.minimum(age, length - 1)
            self._tape[*at, :-2], self._tape[*at, -2] = action, member
            self._tape[*at, -1] = self._driver.risk
        for row in rows.failed.nonzero()[0].tolist():
            if (episode := int(episodes[row])) not in self.failed:
                step, tape = int(age[row]) + 1, ""
                if step <= length and self._room > 0:
                    packed = zlib.compress(self._tape[envs[row], :step].astype("<f4").tobytes())
                    tape = base64.b64encode(packed).decode()
                    self._room -= len(tape)
                failure = self._failure(episode, step, checksum(rows.next_obs[[row]]).item())
                self.failed[episode] = Failed(failure, tape)

    def _failure(self, episode: int, step: int, total: float) -> Failure:
        start, levels = take(self._job.starts, episode), self._job.levels.items()
        own = {k: [each[episode]] for k, each in levels if each[episode] or k in OF_THE_PLANT}
        return {
            "seed": int(start.seed),
            "step": step,
            "perturb": spell(own),
            "state": start.state.tolist() if start.chosen else None,
            "checksum": total,
        }
