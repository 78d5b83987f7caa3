"""Other processes that take a share of the episodes.

Each plays whole episodes with its own copies of the simulator and the controllers, so no message
passes at a step. An episode follows from its start alone, so it does not matter who plays it.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial

from surefoot.core.errors import SurefootError
from surefoot.envs.processes import Workers
from surefoot.envs.simulator import Simulator
from surefoot.evaluation.playing import Job, Played, Player

Play = Callable[[Job], Played]


class Crew:
    """This process, which plays by `here`, and any others once they are hired."""

    def __init__(self, here: Play) -> None:
        self._here, self._stack = here, ExitStack()
        self._threads: list[tuple[ThreadPoolExecutor, Future[bool]]] = []  # each awaits a process
        self.trial_lengths: list[int] = []

    def __len__(self) -> int:
        return len(self._threads) + 1

    def close(self) -> None:
        """End the other processes."""
        self._stack.close()

    def hire(
        self,
        count: int,
        simulator: Simulator,
        player: Callable[[Simulator], Player],
        trials: Sequence[Job],
        asked: bool,
    ) -> None:
        """Start processes. One that plays the `trials` otherwise than this one gets no work.

        Unless the user `asked` for them, whatever stands in their way leaves all the work here.
        """
        import cloudpickle

        def tried(play: Play) -> list[float]:
            episodes = [play(trial).episodes for trial in trials]
            self.trial_lengths += [int(each.lengths[0]) for each in episodes]
            return [float(column[0]) for each in episodes for column in each]

        def begin(worker: int) -> bool:
            with suppress(*() if asked else (Exception,)):
                self._workers.send(worker, "attach", recipe)
                self._workers.receive(worker)
                return not repeats or expected == tried(partial(self._play_in, worker))
            return False

        expected = tried(self._here)
        if not ((repeats := expected == tried(self._here)) or asked):
            return
        try:
            recipe = cloudpickle.dumps(player)
            workers = Workers(simulator, count)
        except Exception as error:
            if not asked:
                return
            if isinstance(error, SurefootError | OSError):
                raise
            raise SurefootError(
                f"A controller cannot be sent to other processes ({error}). Leave `n_envs` out."
            ) from error
        threads = [ThreadPoolExecutor(1) for _ in range(count)]
        for thread in threads:
            self._stack.callback(thread.shutdown, cancel_futures=True)
        self._workers = self._stack.enter_context(closing(workers))
        self._threads = [(thread, thread.submit(begin, i)) for i, thread in enumerate(threads)]

    def play(self, own: Mapping[int, Job], shared: Mapping[int, Job]) -> dict[int, Played]:
        """Results by their jobs' keys. Whichever process is free takes the next `shared` one."""
        waiting, done = deque(shared.items()), {}

        def drain(play: Play) -> None:
            for key, job in _emptying(waiting):
                done[key] = play(job)

        def join_in(worker: int, ready: Future[bool]) -> None:
            try:
                if ready.result():
                    drain(partial(self._play_in, worker))
            except BaseException:
                waiting.clear()  # so that the error is heard soon
                raise

        shifts = [
            thread.submit(join_in, i, ready) for i, (thread, ready) in enumerate(self._threads)
        ]
        try:
            done.update({key: self._here(job) for key, job in own.items()})
            drain(self._here)
        finally:
            waiting.clear()
        for shift in shifts:
            if not shift.cancel():  # a process that is still starting is not waited for
                shift.result()
        return done

    def _play_in(self, worker: int, job: Job) -> Played:
        self._workers.send(worker, "work", job)
        return self._workers.receive(worker)


def _emptying(queue: deque[tuple[int, Job]]) -> Iterator[tuple[int, Job]]:
    """Its items, of which other threads take some."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()
