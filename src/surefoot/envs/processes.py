"""Copies of a simulator in other processes, which step at the same time as this one's."""

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from surefoot.core.arrays import Actions, Obs, PerRow, States
from surefoot.core.errors import SurefootError
from surefoot.core.records import Starts, Transitions, join, take
from surefoot.envs.identity.variant import variant_of
from surefoot.envs.simulator import Simulator
from surefoot.envs.vector import GymVectorEnv, local_copies

_GRACE_SECONDS = 5  # for a worker to close its simulator


class Workers:
    """Processes that each open the simulator anew. They end when this one does."""

    def __init__(self, simulator: Simulator, count: int) -> None:
        from loky.backend import get_context  # unlike `spawn`, it does not run `__main__` again

        spec = getattr(simulator.base, "spec", None)
        variant = variant_of(simulator.env, simulator.failure, watched=True)
        facts = simulator.spaces, simulator.record, None if simulator.owns_env else variant
        registered = spec and gym.registry.get(spec.id)
        try:
            recipe = cloudpickle.dumps((registered, simulator.reopen, facts))
        except Exception as error:
            raise SurefootError(
                f"{simulator.record.name} cannot be sent to other processes ({error}). For "
                "`n_envs`, pass a function that makes the environment, not an instance."
            ) from error
        context = get_context("loky")
        self._pipes, self._processes = [], []
        for _ in range(count):
            ours, theirs = context.Pipe()
            self._processes.append(
                context.Process(target=_serve, args=(theirs, recipe, os.getpid()))
            )
            self._processes[-1].start()
            self._pipes.append(ours)
            theirs.close()
        self._awaited = [1] * count  # each says when its simulator is open

    def __len__(self) -> int:
        return len(self._pipes)

    def send(self, worker: int, *call: Any) -> None:
        """Begin a call of the worker's `_Share`."""
        while self._awaited[worker]:  # an error elsewhere may have left an answer unread
            self.receive(worker)
        with suppress(OSError):  # `receive` says that it died
            self._pipes[worker].send(call)
        self._awaited[worker] = 1

    def receive(self, worker: int) -> Any:
        """The call's result, or its exception."""
        self._awaited[worker] = 0
        try:
            result, error = self._pipes[worker].recv()
        except (EOFError, OSError):
            self._processes[worker].join(_GRACE_SECONDS)
            raise SurefootError(
                f"The process of the simulator's copy {worker + 1} died, with exit status "
                f"{self._processes[worker].exitcode}. The simulator may have crashed or run out of "
                "memory, or may not exist twice: try a lower `n_envs`."
            ) from None
        if error is not None:
            raise _unpickled(error)
        return result

    def close(self) -> None:
        """Let each worker close its simulator, and stop any that does not."""
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        for process in self._processes:
            process.join(max(deadline - time.monotonic(), 0))
            if process.is_alive():
                from loky.backend.utils import kill_process_tree

                kill_process_tree(process)


class _Share:
    """One process's copies. Its methods are those that `ParallelEnv` calls."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._stack = simulator, ExitStack()

    def open(self, size: int, reads_state: bool) -> None:
        self._stack.close()
        self._env: GymVectorEnv = self._stack.enter_context(
            local_copies(self._simulator, size, reads_state)
        )
        self.step, self.push, self.vary = self._env.step, self._env.push, self._env.vary

    def reset(self, envs: PerRow, starts: Starts) -> Obs:
        self._env.reset(envs, starts)
        return self._env.observe(envs)

    def attach(self, recipe: bytes) -> None:
        """Take on work of another kind: `recipe(simulator)` gives what then answers `work`."""
        self._stack.close()
        self.work = self._stack.enter_context(cloudpickle.loads(recipe)(self._simulator))

    def close(self) -> None:
        self._stack.close()


def _serve(pipe: Any, recipe: bytes, parent: int) -> None:
    # The parent stops us once its run is safe. A simulator's own programs would inherit SIG_IGN.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_end_after, args=(parent,), daemon=True).start()

    def answer(call: Callable[..., Any], *arguments: Any) -> None:
        reply: tuple[Any, Any]
        try:
            reply = call(*arguments), None
        except Exception as error:
            reply = None, _pickled(error)
        pipe.send(reply)

    with ExitStack() as stack, suppress(EOFError, OSError):
        shares: list[_Share] = []
        answer(lambda: shares.append(_Share(stack.enter_context(closing(_open(recipe))))))
        while shares:
            name, *arguments = pipe.recv()
            answer(getattr(shares[0], name), *arguments)


def _end_after(parent: int) -> None:
    """In a long job or a step that hangs, a worker would not see that its pipe has closed."""
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


def _open(recipe: bytes) -> Simulator:
    spec, reopen, (spaces, record, variant) = cloudpickle.loads(recipe)
    if spec:  # the user's program may have registered it
        gym.registry.setdefault(spec.id, spec)
    try:
        simulator: Simulator = reopen()
    except Exception as error:
        raise SurefootError(
            f"A further copy of {record.name} could not be made: {error!r}. If only one can exist, "
            "leave `n_envs` out."
        ) from error
    if variant and variant != variant_of(simulator.env, simulator.failure, watched=True):
        raise SurefootError(
            f"A copy of this {record.name} differs from it, as it was changed after it was made. "
            "For `n_envs`, pass a function that makes the environment, not an instance."
        )
    for what in ("failure", "state_space"):
        if getattr(record, what) == "none":
            simulator.forget(what)
    simulator.spaces, simulator.record, simulator.owns_env = spaces, record, True
    return simulator


def _pickled(error: Exception) -> tuple[bytes, str]:
    told = "".join(traceback.format_exception(error))
    try:
        return cloudpickle.dumps(error), told
    except Exception:
        return b"", told


def _unpickled(sent: tuple[bytes, str]) -> Exception:
    try:
        error: Exception = cloudpickle.loads(sent[0])
    except Exception:  # many exceptions cannot be made again from their arguments
        error = RuntimeError("A copy of the simulator raised an exception.")
    if not isinstance(error, SurefootError):
        error.add_note(f"In another process:\n{sent[1]}")
    return error


class ParallelEnv:
    """A `Plant` whose copy `i` is in process `i % processes`, where 0 is this one."""

    def __init__(self, simulator: Simulator, size: int, reads_state: bool) -> None:
        if simulator.workers is None:
            simulator.workers = Workers(simulator, simulator.n_envs - 1)
        self._simulator, self._workers, self._own = simulator, simulator.workers, _Share(simulator)
        self._processes = min(len(self._workers) + 1, size)
        self.size, self.spaces = size, simulator.spaces
        self._obs = np.zeros((size, self.spaces.obs_size), np.float32)
        each = -(-size // self._processes)
        self._all(range(self._processes), "open", [(each, reads_state)] * self._processes)

    def reset(self, envs: PerRow, starts: Starts) -> None:
        order, obs = self._split(envs, "reset", starts)
        self._obs[envs[order]] = np.concatenate(obs)

    def observe(self, envs: PerRow) -> Obs:
        return self._obs[envs]

    def step(self, envs: PerRow, actions: Actions) -> Transitions:
        self._simulator.meter(int(np.count_nonzero(envs % self._processes)))
        order, parts = self._split(envs, "step", actions)
        rows = take(join(parts), np.argsort(order))
        self._obs[envs] = rows.next_obs
        return rows

    def push(self, envs: PerRow, offsets: States) -> None:
        self._split(envs, "push", offsets)

    def vary(self, envs: PerRow, levels: PerRow, seeds: PerRow) -> None:
        self._split(envs, "vary", levels, seeds)

    def close(self) -> None:
        """Close this process's further copies. The workers stay, for the simulator's next use."""
        self._own.close()

    def _split(self, envs: PerRow, name: str, *columns: Any) -> tuple[PerRow, list[Any]]:
        """Each process's answer for its own rows, and the order of those rows."""
        places, owners = np.divmod(envs, self._processes)
        busy = sorted(set(owners.tolist()))
        rows = [np.flatnonzero(owners == owner) for owner in busy]
        calls = [
            (places[own], *(take(c, own) if isinstance(c, tuple) else c[own] for c in columns))
            for own in rows
        ]
        return np.concatenate(rows), self._all(busy, name, calls)

    def _all(self, owners: Any, name: str, calls: list[tuple]) -> list[Any]:
        for owner, call in zip(owners, calls, strict=True):
            if owner:
                self._workers.send(owner - 1, name, *call)
        return [
            self._workers.receive(owner - 1) if owner else getattr(self._own, name)(*call)
            for owner, call in zip(owners, calls, strict=True)
        ]
