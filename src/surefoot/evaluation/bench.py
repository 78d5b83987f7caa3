"""Controllers on a simulator: the units of its perturbations, and the count of its steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, islice, takewhile

import numpy as np

from surefoot.core.arrays import stream
from surefoot.core.errors import SurefootError
from surefoot.core.records import Transitions, join, own_starts
from surefoot.core.results import Failure, Setup, Subject
from surefoot.envs.copies import open_plant
from surefoot.envs.deviations import Deviations, deviations_of
from surefoot.envs.identity.reopening import reopen_simulator
from surefoot.envs.rollouts import rollout
from surefoot.envs.simulator import Simulator
from surefoot.envs.spaces import adopt_mask, centre_sensors
from surefoot.envs.task import Task, open_simulator
from surefoot.evaluation.controllers import RANDOM, Controller
from surefoot.evaluation.crew import Crew
from surefoot.evaluation.playing import TAPE_BYTES, Failed, Job, Played, Player, joined
from surefoot.runs.run import Run

_WANDERED = 1024  # steps over which deviations are taken, where there is no log
_TRIAL = 20  # steps in which a copy of a controller must do as the original does
_WORTH_PROCESSES = 20_000  # steps


@contextmanager
def simulator_for(run: Run | None, task: Task, compiled: bool) -> Iterator[Simulator]:
    """The simulator of a run, or of a controller that has none."""
    if run:
        simulator = reopen_simulator(run.manifest, task, compiled, any_variant=True)
    elif task.env is None:
        raise SurefootError(
            "This controller does not say where it acts. Name the environment as `env` (--env)."
        )
    else:
        simulator = open_simulator(task, compiled)
    with closing(simulator):
        if not run:
            adopt_mask(simulator)
            centre_sensors(simulator)
            simulator.spaces = simulator.spaces.for_unsquashed_actions()
        yield simulator


class Bench:
    """Plays jobs, and counts their steps. The first controller is the one under test.

    With `processes` above 1, others join in: at once if the user `asked`, else once that pays.
    """

    def __init__(
        self,
        simulator: Simulator,
        controllers: Sequence[Controller],
        processes: int = 1,
        asked: bool = True,
    ) -> None:
        self.simulator, self.controllers = simulator, controllers
        self.steps = self.episodes = 0
        self.deviations: Deviations | None = None
        processes = processes if simulator.reopen else 1  # a vector environment has its own
        self._unhired, self._asked, self._stack = processes - 1, asked, ExitStack()
        self._player: Player | None = None
        self._crew = Crew(self._play_here)
        trials = (processes > 1) * (processes + 1) * sum(each.foreign for each in controllers)
        self.overhead = trials * _TRIAL  # the most steps that it takes beyond those of its jobs

    def close(self) -> None:
        """End the other processes, and close the simulator's copies."""
        with self._stack:
            self._crew.close()
        self.steps += sum(self._crew.trial_lengths)

    def measure_units(self, noise_units: str, most_steps: float = _WANDERED) -> None:
        """Take deviations over the run's log, or else over random actions' episodes.

        Those are the same for every controller. A state box comes first, as in training.
        """
        simulator, run = self.simulator, self.controllers[0].run
        log = run.visits() if run and run.rows else None
        obs, states = (log.obs, log.state) if log else (None, None)
        if log is None or (simulator.state_space and not log.state.size):
            log = self._wander(int(np.clip(most_steps, 1, _WANDERED)))
            obs, states = log.obs if obs is None else obs, log.state
        self.deviations = deviations_of(simulator, obs, states, noise_units)

    def _wander(self, steps: int) -> Transitions:
        seen: list[Transitions] = []

        def enough(_: object, rows: Transitions) -> bool:
            seen.append(rows)
            return len(seen) >= steps

        starts = own_starts(steps, 0, stream(0, "deviations")).cut_at(max(steps // 8, 1))
        with open_plant(self.simulator, 1, reads_state=True) as plant:
            driver = RANDOM.drive(plant)
            lengths = rollout(driver, driver, starts, watch=enough).lengths
        self.steps += len(seen)
        self.episodes += int(np.count_nonzero(lengths))
        return join(seen)

    def play(self, jobs: Sequence[Job]) -> list[Played]:
        """Each job's result."""
        shareable = sum(len(job.starts.seed) for job in jobs if self._shareable(job))
        expected = self.steps + shareable * self.steps / max(self.episodes, 1)
        if self._unhired and shareable and (self._asked or expected > _WORTH_PROCESSES):
            self._hire()
        size = -(-shareable // (2 * len(self._crew)))
        split = [
            _pieces(job, size) if len(self._crew) > 1 and self._shareable(job) else [job]
            for job in jobs
        ]
        pieces = dict(enumerate(chain.from_iterable(split)))
        own = {key: piece for key, piece in pieces.items() if not self._shareable(piece)}
        done = self._crew.play(own, {key: job for key, job in pieces.items() if key not in own})
        self.steps += sum(int(played.episodes.lengths.sum()) for played in done.values())
        self.episodes += sum(len(job.starts.seed) for job in jobs)
        in_order = map(done.__getitem__, pieces)
        return [joined([*islice(in_order, len(parts))]) for parts in split]

    def subject(self) -> Subject:
        """The controller under test and its simulator, as a result names them."""
        first, simulator = self.controllers[0], self.simulator
        return {
            "policy": first.name if first.policy is None else first.policy,
            "env": simulator.record.name,
            "env_differs": simulator.differs,
            "episode_cap": simulator.record.episode_cap,
            "compiled": simulator.jax_env is not None,
        }

    def listed(self, failed: Sequence[Failed]) -> tuple[list[Failure], Setup]:
        """The first controller's failures as a result holds them, and what repeats them."""
        subject, record, units = self.controllers[0], self.simulator.record, self.deviations
        sizes = accumulate((len(each.tape) for each in failed), initial=0)
        kept = zip(failed, takewhile(lambda size: size < TAPE_BYTES, sizes), strict=False)
        return [each.failure for each in failed], {
            "run": str(subject.run.path) if subject.run else None,
            "policy": subject.policy,
            "env": record.name,
            "registered": record.registered,
            "failure": record.failure,
            "episode_cap": record.episode_cap,
            "compiled": self.simulator.jax_env is not None,
            "deviations": units and {name: x.tolist() for name, x in units._asdict().items()},
            "tapes": [each.tape for each, _ in kept] if subject.policy is None else [],
        }

    def _shareable(self, job: Job) -> bool:
        """Other processes have no JAX environment. It is done before they have started."""
        return not self.simulator.jax_env or "physics" in job.levels

    def _hire(self) -> None:
        start = own_starts(1, 0, stream(0, "trial")).cut_at(_TRIAL)
        trials = [Job(who, start) for who, each in enumerate(self.controllers) if each.foreign]
        self._crew.hire(self._unhired, self.simulator, self._recipe(), trials, self._asked)
        self._unhired = 0

    def _recipe(self) -> Callable[[Simulator], Player]:
        return partial(Player, [replace(c, run=None) for c in self.controllers], self.deviations)

    def _play_here(self, job: Job) -> Played:
        if self._player is None:
            self._player = self._stack.enter_context(self._recipe()(self.simulator))
        return self._player(job)


def _pieces(job: Job, size: int) -> list[Job]:
    """Equal ones of about `size` episodes."""
    count = len(job.starts.seed)
    edges = np.linspace(0, count, max(round(count / size), 1) + 1).astype(int).tolist()
    return [job.part(rows) for rows in map(slice, edges, edges[1:])]
