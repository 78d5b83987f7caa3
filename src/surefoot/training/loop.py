"""The training loop, which is the same under both drivers."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from surefoot.core.arrays import stream
from surefoot.core.progress import Tell
from surefoot.core.protocols import Learner
from surefoot.envs.simulator import Simulator
from surefoot.learners.replay import Replay
from surefoot.training.compiled import CompiledDriver
from surefoot.training.driver import Driver, Learning
from surefoot.training.host import HostDriver
from surefoot.training.interrupts import deferred_interrupts
from surefoot.training.rejoin import rejoin
from surefoot.training.trainee import Trainee

_COMMIT_SECONDS = 1.0


def open_driver(
    trainees: Sequence[Trainee], learner: Learner, simulator: Simulator, state_size: int
) -> Driver:
    """The driver for this simulator, with each run where its last commit left it."""
    settings, spaces = trainees[0].plan.settings, simulator.spaces
    replay = Replay(spaces.obs_size, spaces.action_width, settings.gamma, settings.n_steps)
    fresh_memory = CompiledDriver.fresh_memory if simulator.port else HostDriver.fresh_memory
    restored = []
    for trainee in trainees:
        learning = Learning.first(learner, stream(trainee.plan.settings.seed, "weights"))
        restored.append(trainee.restore(fresh_memory(learning, state_size), replay))
    if simulator.port:
        memories, rings = zip(*restored, strict=True)
        odometers = [trainee.writer.odometer for trainee in trainees]
        return CompiledDriver(learner, replay, simulator, memories, rings, odometers)
    (trainee,), ((memory, ring),) = trainees, restored
    writer, history, obs = trainee.writer, trainee.history, None
    if memory.steps_left:
        start = int(memory.start_seed), memory.start_state
        obs = rejoin(simulator, writer, history.episodes[-1], start, trainee.snapshot)
    if history.steps and obs is None:
        ring[(history.steps - 1) % len(ring), -1] = 1  # no n-step sum runs into the next episode
    simulator.steps = history.steps  # errors name the run's step
    driver = HostDriver(learner, replay, simulator, memory, ring, writer.odometer, settings)
    driver.rejoin(obs)
    return driver


def run_training(trainees: Sequence[Trainee], driver: Driver, tell: Tell) -> None:
    """Train to the plan's end. However it stops, the steps taken are on disk."""
    lead = trainees[0]
    deadline = 0.0  # so the first step is committed at once

    def commit() -> None:
        nonlocal deadline
        for lane, trainee in enumerate(trainees):
            trainee.commit(driver.memory(lane))
        deadline = time.monotonic() + _COMMIT_SECONDS

    with deferred_interrupts() as signals:
        while lead.history.steps < lead.plan.steps and not signals:
            step = lead.history.steps
            bounds = lead.block if step < lead.block[1] else (step, lead.plan.block_end(step))
            block = lead.plan.block(*bounds)
            for trainee in trainees:
                trainee.block = bounds
            draws = [trainee.draws(block) for trainee in trainees]
            driver.begin(block, draws, [trainee.scales for trainee in trainees])
            while lead.history.steps < block.last and not signals:
                try:
                    _advance(trainees, driver, lambda: bool(signals) or time.monotonic() > deadline)
                except Exception:
                    # The user's code failed between two steps, where the run is consistent. With
                    # no step to keep, the folder stays as it was.
                    _record(trainees, driver)
                    if lead.history.steps:
                        commit()
                    raise
                _record(trainees, driver)
                _review(trainees, driver)
                if time.monotonic() > deadline:
                    commit()
                tell("Training", lead.history.steps, lead.plan.steps)
        commit()


def _advance(trainees: Sequence[Trainee], driver: Driver, pause: Callable[[], bool]) -> None:
    for lane, trainee in enumerate(trainees):
        if not len(trainee.queue.seed) and driver.needs_start(lane):
            trainee.refill(partial(driver.learning, lane))
    driver.advance(trainees[0].history.steps, [trainee.queue for trainee in trainees], pause)


def _record(trainees: Sequence[Trainee], driver: Driver) -> None:
    for trainee, rows in zip(trainees, driver.drain(), strict=False):
        trainee.record(rows)


def _review(trainees: Sequence[Trainee], driver: Driver) -> None:
    for lane, trainee in enumerate(trainees):
        trainee.check(driver.loss(lane))
        if trainee.history.steps == trainee.block[1]:
            trainee.end_block(partial(driver.learning, lane))
