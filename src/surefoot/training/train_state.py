"""One run's side of the training loop: its starts, its statistics and its files."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.errors import BadNumber
from surefoot.core.protocols import Learner
from surefoot.core.pytrees import is_finite
from surefoot.core.records import Origin, Transitions, join, own_starts, take
from surefoot.data.episodes import Episode, History, as_whole_episodes, episode_metrics
from surefoot.data.replay import Replay, pack_rows
from surefoot.data.scaling import Returns, RunningStats, scales_of
from surefoot.envs.simulator import Simulator
from surefoot.runs.trees import to_numbered, to_tensors
from surefoot.runs.writer import RunWriter
from surefoot.starts.auto import auto, is_chained
from surefoot.starts.choose import next_starts
from surefoot.starts.context import StartContext, StartSelector
from surefoot.training.driver import Learning
from surefoot.training.plan import Block, Draws, Plan

_HUGE = 1e18  # squares overflow from here, which a normalised layer turns into a finite loss


class Snapshot(NamedTuple):
    """A simulator's declared state and its random generator. Empty where they cannot be read."""

    state: Array = np.empty(0)
    generator: Array = np.empty(0, np.uint8)  # JSON


def take_snapshot(simulator: Simulator) -> Snapshot:
    """The simulator as it stands."""
    if simulator.state_space and not simulator.jax_env:
        with suppress(Exception):  # a simulator that has died must not stop its run being saved
            generator = json.dumps(simulator.random_state, default=np.ndarray.tolist).encode()
            return Snapshot(simulator.state(), np.frombuffer(generator, np.uint8))
    return Snapshot()


def _put(ring: Array, first_step: int, packed: Array) -> None:
    places = (first_step + np.arange(len(packed))) % len(ring)
    ring[places[-len(ring) :]] = packed[-len(ring) :]


class TrainState:
    """A run in training. A stored one is taken up where its last commit left it."""

    def __init__(
        self,
        writer: RunWriter,
        plan: Plan,
        learner: Learner,
        simulator: Simulator,
        selector: StartSelector | None,
        state_size: int,
    ) -> None:
        self.writer, self.plan, self.history = writer, plan, History()
        self.learner, self.simulator, self._selector = learner, simulator, selector
        self.state_size = state_size
        self._chained = selector is auto and is_chained(simulator.state_space, plan.settings)
        self.queue = own_starts(0, state_size, np.random.default_rng(0))
        self.block = 0, 0
        self._stats = RunningStats.empty(simulator.spaces.obs_size)
        self._returns = Returns() if plan.settings.atoms > 1 or plan.settings.caution else None
        self._block_rows: list[Transitions] = []
        self._rescale()
        self.snapshot = Snapshot()  # the simulator at the last commit

    def restore(self, memory: Any, replay: Replay) -> tuple[Any, Array]:
        """The driver's memory and replay ring: those given for a new run, else the stored ones."""
        ring = np.zeros((self.plan.ring_size, replay.width), np.float32)
        run, step, self.history = self.writer.run, -self.plan.logged, History()
        for rows in run.logged().pieces():
            _put(ring, step, pack_rows(rows, broken_off=True))
            step += len(rows.obs)
            self._take_in(rows)
        if (file := run.manifest.resume) is None:
            return memory, ring
        saved = run.read_resume(file, self._saved(memory))
        memory, self._stats, self._returns, self.queue, block, self.snapshot = saved.values()
        self.block = int(block[0]), int(block[1])
        self._rescale()
        for rows in run.pieces():
            if rows.origin[0] and self.history.steps:  # the piece before it ended an episode
                ring[(self.history.steps - 1) % len(ring), -1] = 1
            _put(ring, self.history.steps, pack_rows(rows))
            self.history.add(rows)
        if self.block[0] < run.rows < self.block[1]:
            self._block_rows = [run.log(self.block[0])]
        return memory, ring

    def draws(self, block: Block) -> Draws:
        """The block's random numbers. Where no velocity can be pushed, actions do the pushing."""
        space = self.simulator.state_space
        holds = self.plan.settings.starts == "auto" and not (space and space.velocities)
        return self.plan.draws(block, holds)

    def refill(self, memory: Callable[[], Any]) -> None:
        """Ask the selector for the next episodes' starts."""
        settings, step, waiting = self.plan.settings, self.history.steps, len(self.queue.seed)
        context = StartContext(
            settings=settings,
            spaces=self.simulator.spaces,
            state_space=self.simulator.state_space,  # type: ignore[arg-type]
            state_size=self.state_size,
            history=self.history,
            agent=lambda: self.learner.agent(memory().learning.state, self.scales.normaliser),
            progress=min(1.0, step / self.plan.horizon),
            gamma=settings.gamma,
            episode_cap=self.simulator.record.episode_cap,
            seed=settings.seed,
            rng=stream(settings.seed, "starts", step, *[waiting] * bool(waiting)),
        )
        self.queue = join([self.queue, next_starts(self._selector, context)])

    def record(self, rows: Transitions) -> None:
        """Log steps, and mark which of the queue's starts they used."""
        firsts = np.flatnonzero((rows.origin == Origin.OWN) | (rows.origin == Origin.CHOSEN))
        used = take(self.queue, slice(len(firsts)))
        self.queue = take(self.queue, slice(len(firsts), None))
        if self.simulator.jax_env:  # a compiled loop knows only that an episode began
            rows.origin[firsts] = np.where(used.chosen, Origin.CHOSEN, Origin.OWN)
            rows.score[firsts] = used.score
        rows = self.writer.append(rows)
        self.writer.count("training", len(rows.obs), resets=len(firsts))
        self.history.add(rows)
        self._block_rows.append(rows)

    def check(self, loss: float) -> None:
        """Stop a learner that has diverged."""
        if not np.isfinite(loss):
            raise self._diverged(f"loss is {loss}")

    def end_block(self, memory: Callable[[], Any]) -> None:
        """Keep a checkpoint if one is due, then let statistics and starts catch up."""
        if self.history.steps in self.plan.checkpoints:
            self.keep_checkpoint(memory().learning)
        rows, self._block_rows = join(self._block_rows), []
        self._take_in(rows)
        if self._selector is not None:
            self.queue = take(self.queue, slice(0))

    def keep_checkpoint(self, learning: Learning) -> None:
        """Store the policy as it stands, with how training went since the last checkpoint."""
        self.check(float(learning.loss))
        earlier = self.writer.manifest.checkpoints
        metrics = self._metrics(self.history.ended_since(earlier[-1].step if earlier else 0))
        metrics["loss"] = float(learning.loss)
        actor = self.learner.actor(learning.delivered, self.scales.normaliser)
        self.writer.add_checkpoint(self.history.steps, actor, metrics)

    def status(self) -> str:
        """How the latest episodes from own resets went, for the progress bar."""
        cap = self.simulator.record.episode_cap
        window = self.history.ended_since(self.history.steps - max(self.plan.steps // 10, cap))
        metrics = self._metrics([e for e in window if self._chained or not e.chosen])
        mean, rate = metrics["episode_return"], metrics["failure_rate"]
        failed = "" if rate is None else f", {rate:.0%} failed"
        return (
            ""
            if mean is None
            else f"exploring: return {mean:,.{1 if abs(mean) < 100 else 0}f}{failed}"
        )

    def _metrics(self, ended: list[Episode]) -> dict[str, float | None]:
        has_rule, cap = self.simulator.failure is not None, self.simulator.record.episode_cap
        metrics = episode_metrics(ended, has_rule)
        return metrics | as_whole_episodes(ended, has_rule, cap) if self._chained else metrics

    def commit(self, memory: Any) -> None:
        """Put everything on disk that resuming from this very step needs."""
        self.snapshot = take_snapshot(self.simulator)
        if not is_finite(memory):
            raise self._diverged("weights hold NaN or infinity")
        if max(abs(leaf).max() for leaf in jax.tree.leaves(memory.learning.state.net)) > _HUGE:
            raise self._diverged(f"weights are past {_HUGE:g}")
        actor = self.learner.actor(memory.learning.delivered, self.scales.normaliser)
        manifest, step = self.writer.manifest, self.history.steps
        manifest.resume = self.writer.store(f"resume/{step:09d}", to_numbered(self._saved(memory)))
        kept = bool(manifest.checkpoints) and manifest.checkpoints[-1].step == step
        manifest.latest = None if kept else self.writer.store("resume/actor", to_tensors(actor))
        self.writer.commit()

    def _saved(self, memory: Any) -> dict[str, Any]:
        """What a resumed run needs besides its log, under the names that it is stored by."""
        return {
            "memory": memory,
            "moments": self._stats,
            "returns": self._returns,
            "queue": self.queue,
            "block": np.array(self.block),
            "snapshot": self.snapshot,
        }

    def _diverged(self, symptom: str) -> BadNumber:
        return BadNumber(
            f"The learner diverged: its {symptom} at step {self.history.steps:,}. Train again with "
            "a lower `learning_rate`, or check the scale of rewards and observations."
        )

    def _take_in(self, rows: Transitions) -> None:
        self._stats = self._stats.including(rows.obs, rows.reward)
        self._returns = self._returns and self._returns.including(rows, self.plan.settings.gamma)
        self._rescale()

    def _rescale(self) -> None:
        plan = self.plan
        progress = max(float(self._stats.rows) - plan.logged, 0) / plan.horizon
        self.scales = scales_of(self._stats, self._returns, plan.spaces, plan.settings, progress)
