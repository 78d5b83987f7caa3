"""The training loop, which is the same under both drivers."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import partial

from surefoot.core.arrays import stream
from surefoot.core.progress import Tell
from surefoot.data.replay import Replay
from surefoot.report.metrics import LiveMetrics
from surefoot.runs.writer import COMMIT_SECONDS
from surefoot.training.compiled import CompiledDriver
from surefoot.training.driver import Driver, Learning
from surefoot.training.host import host_driver
from surefoot.training.interrupts import deferred_interrupts
from surefoot.training.train_state import TrainState


def open_driver(states: Sequence[TrainState]) -> AbstractContextManager[Driver]:
    """The driver for the runs' simulator, with each run where its last commit left it."""
    lead = states[0]
    settings, spaces = lead.plan.settings, lead.plan.spaces
    replay = Replay(spaces.obs_size, spaces.action_width, settings.gamma, settings.n_steps)
    first = [Learning.first(lead.learner, stream(s.plan.settings.seed, "weights")) for s in states]
    if lead.simulator.jax_env:
        return nullcontext(CompiledDriver(states, replay, first))
    return host_driver(lead, replay, first[0])


def run_training(states: Sequence[TrainState], tell: Tell, until: int) -> None:
    """Train up to a checkpoint's step. However it stops, the steps taken are on disk."""
    lead = states[0]
    deadline = 0.0  # so the first step is committed at once

    def commit() -> None:
        nonlocal deadline
        for seed, state in enumerate(states):
            state.commit(driver.memory(seed))
            metrics[seed].update(state.writer.run)
        deadline = time.monotonic() + COMMIT_SECONDS

    with ExitStack() as stack:
        driver = stack.enter_context(open_driver(states))
        tensorboard = lead.plan.settings.tensorboard
        metrics = [stack.enter_context(closing(LiveMetrics(tensorboard))) for _ in states]
        signals = stack.enter_context(deferred_interrupts())
        while lead.history.steps < until and not signals:
            step = lead.history.steps
            bounds = lead.block if step < lead.block[1] else (step, lead.plan.block_end(step))
            block = lead.plan.block(*bounds)
            for state in states:
                state.block = bounds
            draws = [state.draws(block) for state in states]
            driver.begin(block, draws, [state.scales for state in states])
            while lead.history.steps < block.last and not signals:
                try:
                    _advance(states, driver, lambda: bool(signals) or time.monotonic() > deadline)
                except Exception:
                    # The user's code failed between two steps, where the run is consistent. With
                    # no step to keep, the folder stays as it was.
                    _record(states, driver)
                    if lead.history.steps:
                        commit()
                    raise
                _record(states, driver)
                _review(states, driver)
                if time.monotonic() > deadline:
                    commit()
                tell("Training", lead.history.steps, lead.plan.steps, lead.status)
        commit()


def _advance(states: Sequence[TrainState], driver: Driver, pause: Callable[[], bool]) -> None:
    for seed, state in enumerate(states):
        while len(state.queue.seed) < driver.needs_start(seed):
            state.refill(partial(driver.memory, seed))
    driver.advance(states[0].history.steps, [state.queue for state in states], pause)


def _record(states: Sequence[TrainState], driver: Driver) -> None:
    for state, rows in zip(states, driver.drain(), strict=False):
        state.record(rows)


def _review(states: Sequence[TrainState], driver: Driver) -> None:
    for seed, state in enumerate(states):
        state.check(driver.loss(seed))
        if state.history.steps == state.block[1]:
            state.end_block(partial(driver.memory, seed))
