"""Controllers on a simulator, with other processes that take a share of the episodes.

Each process plays whole episodes with its own copies of both, so no message passes at a step. An
episode follows from its start alone, so results do not depend on who played it.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import accumulate, islice, takewhile

import numpy as np

from surefoot.core.arrays import stream
from surefoot.core.errors import SurefootError
from surefoot.core.records import Transitions, join, own_starts
from surefoot.core.results import Failure, Setup
from surefoot.envs.copies import open_plant
from surefoot.envs.deviations import Deviations, deviations_of
from surefoot.envs.identity.reopening import reopen_simulator
from surefoot.envs.processes import Workers
from surefoot.envs.rollouts import rollout
from surefoot.envs.simulator import Simulator
from surefoot.envs.spaces import adopt_mask, centre_sensors
from surefoot.envs.task import Task, open_simulator
from surefoot.evaluation.controllers import RANDOM, Controller
from surefoot.evaluation.playing import TAPE_BYTES, Failed, Job, Played, Player, joined
from surefoot.runs.run import Run

_LOGGED, _WANDERED = 4096, 1024  # steps over which deviations are taken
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
        self._processes, self._asked, self._stack = processes, asked, ExitStack()
        self._foreign = [who for who, each in enumerate(controllers) if each.foreign]
        self._player: Player | None = None
        self._helpers: list[tuple[ThreadPoolExecutor, Future[bool]]] | None = None

    def close(self) -> None:
        """End the other processes, and close the simulator's copies."""
        self._stack.close()

    @property
    def overhead(self) -> int:
        """The most steps that it may take beyond those of its jobs."""
        return (self._processes > 1) * (self._processes + 1) * _TRIAL * len(self._foreign)

    def measure_units(self, noise_units: str, most_steps: float = _WANDERED) -> None:
        """Take deviations over the run's log, or else over random actions' episodes.

        Those are the same for every controller. A state box comes first, as in training.
        """
        simulator, run = self.simulator, self.controllers[0].run
        log = run.sample(_LOGGED, stream(0, "sensors")) if run and run.rows else None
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
        total = sum(len(job.starts.seed) for job in jobs)
        if self._helpers is None and self._processes > 1 and self._pays(jobs):
            self._helpers = self._hire()
        helpers = self._helpers or []
        size = -(-total // (2 * len(helpers) + 2)) if helpers else total
        cuts = [_cuts(len(job.starts.seed), size) for job in jobs]
        pieces = [job.part(rows) for job, own in zip(jobs, cuts, strict=True) for rows in own]
        waiting, done = deque(enumerate(pieces)), {}

        def drain(play: Callable[[Job], Played]) -> None:
            for index, piece in _emptying(waiting):
                done[index] = play(piece)

        def join_in(worker: int, ready: Future[bool]) -> None:
            if ready.result():
                drain(partial(self._play_in, worker))

        shifts = [thread.submit(join_in, i, ready) for i, (thread, ready) in enumerate(helpers)]
        try:
            drain(self._play_here)
        finally:
            waiting.clear()
        for shift in shifts:
            if not shift.cancel():  # a process that is still starting is not waited for
                shift.result()
        self.steps += sum(int(played.episodes.lengths.sum()) for played in done.values())
        self.episodes += total
        in_order = (done[index] for index in range(len(pieces)))
        return [joined([*islice(in_order, len(own))]) for own in cuts]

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

    def _pays(self, jobs: Sequence[Job]) -> bool:
        """Networks on a JAX environment are done before a process has started."""
        slow = [
            len(job.starts.seed)
            for job in jobs
            if job.who in self._foreign or "physics" in job.levels or not self.simulator.jax_env
        ]
        typical = self.steps / max(self.episodes, 1)
        return bool(slow) and (self._asked or self.steps + sum(slow) * typical > _WORTH_PROCESSES)

    def _play_here(self, job: Job) -> Played:
        if self._player is None:
            player = Player(*Player.recipe(self.controllers), self.deviations, self.simulator)
            self._player = self._stack.enter_context(player)
        return self._player(job, job.who in self._foreign)

    def _play_in(self, worker: int, job: Job) -> Played:
        self._workers.send(worker, "work", job, job.who in self._foreign)
        return self._workers.receive(worker)

    def _hire(self) -> list[tuple[ThreadPoolExecutor, Future[bool]]]:
        """Start the processes. One whose copy of a controller acts otherwise gets no work."""
        import cloudpickle

        start = own_starts(1, 0, stream(0, "trial")).cut_at(_TRIAL)
        trials = [Job(who, start) for who in self._foreign]

        def tried(play: Callable[[Job], Played]) -> list[float]:
            episodes = [play(trial).episodes for trial in trials]
            self._extra += [int(each.lengths[0]) for each in episodes]
            return [float(column[0]) for each in episodes for column in each]

        self._extra: list[int] = []
        self._stack.callback(lambda: setattr(self, "steps", self.steps + sum(self._extra)))
        expected = tried(self._play_here)
        repeats = expected == tried(self._play_here)
        try:
            recipe = cloudpickle.dumps(
                partial(Player, *Player.recipe(self.controllers), self.deviations)
            )
        except Exception as error:
            if not self._asked:
                return []
            raise SurefootError(
                f"A controller cannot be sent to other processes ({error}). Leave `n_envs` out."
            ) from error
        if not (repeats or self._asked):
            return []

        def begin(worker: int) -> bool:
            with suppress(*() if self._asked else (Exception,)):
                self._workers.send(worker, "attach", recipe)
                self._workers.receive(worker)
                return not repeats or expected == tried(partial(self._play_in, worker))
            return False

        threads = [ThreadPoolExecutor(1) for _ in range(self._processes - 1)]
        for thread in threads:
            self._stack.callback(thread.shutdown, cancel_futures=True)
        self._workers = self._stack.enter_context(closing(Workers(self.simulator, len(threads))))
        return [(thread, thread.submit(begin, i)) for i, thread in enumerate(threads)]


def _cuts(count: int, size: int) -> list[slice]:
    """Equal pieces of about `size`."""
    edges = np.linspace(0, count, max(round(count / size), 1) + 1).astype(int).tolist()
    return [*map(slice, edges, edges[1:])]


def _emptying(queue: deque[tuple[int, Job]]) -> Iterator[tuple[int, Job]]:
    """Its items, of which other threads take some."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()
