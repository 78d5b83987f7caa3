"""One run's side of the training loop: its starts, its statistics and its files."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from surefoot.core.arrays import Array, stream
from surefoot.core.errors import BadFile, BadNumber
from surefoot.core.protocols import Learner
from surefoot.core.records import Origin, Starts, Transitions, join, own_starts, take
from surefoot.envs.simulator import Simulator
from surefoot.learners.replay import Replay, pack
from surefoot.runs.files import read_tensors
from surefoot.runs.trees import to_tensors
from surefoot.runs.writer import RunWriter
from surefoot.starts.choose import next_starts
from surefoot.starts.context import StartContext, StartSelector
from surefoot.starts.history import History
from surefoot.training.driver import Learning
from surefoot.training.moments import Moments, Returns, scales_of
from surefoot.training.plan import Block, Draws, Plan
from surefoot.training.rejoin import Snapshot, take_snapshot

_HUGE = 1e18  # squares overflow from here, which a normalised layer turns into a finite loss


class _Saved(NamedTuple):
    """What a resumed run needs besides its log."""

    memory: Any
    moments: Moments
    returns: Returns | None
    queue: Starts
    block: Array
    snapshot: Snapshot


class Trainee:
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
        self._learner, self._simulator, self._selector = learner, simulator, selector
        self._state_size = state_size
        self.queue = own_starts(0, state_size, np.random.default_rng(0))
        self.block = 0, 0
        self._moments = Moments.empty(simulator.spaces.obs_size)
        self._returns = Returns() if plan.settings.atoms > 1 or plan.settings.caution else None
        self._block_rows: list[Transitions] = []
        self._rescale()
        self.snapshot = Snapshot()  # the simulator at the last commit

    def restore(self, memory: Any, replay: Replay) -> tuple[Any, Array]:
        """The driver's memory and replay ring: those given for a new run, else the stored ones."""
        ring = np.zeros((self.plan.ring_size, replay.width), np.float32)
        file = self.writer.manifest.resume
        if file is None:
            return memory, ring
        run = self.writer.run
        tensors = read_tensors(run.path, file)
        fresh, outline = jax.tree.flatten_with_path(self._saved(memory))
        leaves = [tensors.get(jax.tree_util.keystr(path)) for path, _ in fresh]
        for leaf, (path, expected) in zip(leaves, fresh, strict=True):
            any_length = path[0].name in ("queue", "snapshot")
            if leaf is None or leaf.shape[any_length:] != np.shape(expected)[any_length:]:
                raise BadFile(f"{run.path / file.path} does not fit the run's settings.")
        saved = jax.tree.unflatten(outline, leaves)
        memory, self._moments, self._returns, self.queue, block, self.snapshot = saved
        self.block = int(block[0]), int(block[1])
        self._rescale()
        for rows in run.pieces():
            # An episode that a crash broke off ends where the next begins.
            if rows.origin[0] and self.history.steps:
                ring[(self.history.steps - 1) % len(ring), -1] = 1
            ended = rows.terminated | rows.truncated | np.append(rows.origin[1:] > 0, False)
            places = (self.history.steps + np.arange(len(ended))) % len(ring)
            packed = pack(*rows[:4], rows.failed, rows.terminated, ended)
            ring[places[-len(ring) :]] = packed[-len(ring) :]
            self.history.add(rows)
        if self.block[0] < run.rows < self.block[1]:
            self._block_rows = [run.log(self.block[0])]
        return memory, ring

    def draws(self, block: Block) -> Draws:
        """The block's random numbers. Where no velocity can be pushed, actions do the pushing."""
        space = self._simulator.state_space
        holds = self.plan.settings.starts == "auto" and not (space and space.velocities)
        return self.plan.draws(block, holds)

    def refill(self, learning: Callable[[], Learning]) -> None:
        """Ask the selector for the next episodes' starts."""
        settings, step = self.plan.settings, self.history.steps
        context = StartContext(
            settings=settings,
            spaces=self._simulator.spaces,
            state_space=self._simulator.state_space,  # type: ignore[arg-type]
            state_size=self._state_size,
            history=self.history,
            agent=lambda: self._learner.agent(learning().state, self.scales.normaliser),
            progress=min(1.0, step / self.plan.horizon),
            gamma=settings.gamma,
            seed=settings.seed,
            rng=stream(settings.seed, "starts", step),
        )
        self.queue = next_starts(self._selector, context)

    def record(self, rows: Transitions) -> None:
        """Log steps, and mark which of the queue's starts they used."""
        firsts = np.flatnonzero(rows.origin)
        used = take(self.queue, slice(len(firsts)))
        self.queue = take(self.queue, slice(len(firsts), None))
        rows.origin[firsts] = np.where(used.chosen, Origin.CHOSEN, Origin.OWN)
        rows.score[firsts] = used.score
        self.writer.append(rows)
        self.writer.count("training", len(rows.obs), resets=len(firsts))
        self.history.add(rows)
        self._block_rows.append(rows)

    def check(self, loss: float) -> None:
        """Stop a learner that has diverged."""
        if not np.isfinite(loss):
            raise self._diverged(f"loss is {loss}")

    def end_block(self, learning: Callable[[], Learning]) -> None:
        """Keep a checkpoint if one is due, then let statistics and starts catch up."""
        if self.history.steps in self.plan.checkpoints:
            self.keep_checkpoint(learning())
        rows, self._block_rows = join(self._block_rows), []
        self._moments = self._moments.including(rows.obs, rows.reward)
        self._returns = self._returns and self._returns.including(rows, self.plan.settings.gamma)
        self._rescale()
        if self._selector is not None:
            self.queue = take(self.queue, slice(0))

    def keep_checkpoint(self, learning: Learning) -> None:
        """Store the policy as it stands, with how training went since the last checkpoint."""
        self.check(learning.loss)
        earlier = self.writer.manifest.checkpoints
        since = earlier[-1].step if earlier else 0
        window = []
        for episode in reversed(self.history.episodes):
            if episode.first_step + episode.length <= since:
                break
            if episode.ended:
                window.append(episode)

        def mean(values: list[Any]) -> float | None:
            return float(np.mean(values)) if values else None

        metrics = {
            "episodes": float(len(window)),
            "episode_return": mean([episode.total_reward for episode in window]),
            "episode_length": mean([episode.length for episode in window]),
            "failure_rate": mean([e.failed for e in window if self._simulator.failure]),
            "chosen_share": mean([episode.chosen for episode in window]),
            "loss": float(learning.loss),
        }
        actor = self._learner.actor(learning.delivered, self.scales.normaliser)
        self.writer.add_checkpoint(self.history.steps, actor, metrics)

    def commit(self, memory: Any) -> None:
        """Put everything on disk that resuming from this very step needs."""
        self.snapshot = take_snapshot(self._simulator)
        leaves, _ = jax.tree.flatten_with_path(self._saved(memory))
        tensors = {jax.tree_util.keystr(path): leaf for path, leaf in leaves}
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(memory)):
            raise self._diverged("weights hold NaN or infinity")
        if max(abs(leaf).max() for leaf in jax.tree.leaves(memory.learning.state.net)) > _HUGE:
            raise self._diverged(f"weights are past {_HUGE:g}")
        actor = self._learner.actor(memory.learning.delivered, self.scales.normaliser)
        manifest, step = self.writer.manifest, self.history.steps
        manifest.resume = self.writer.store(f"resume/{step:09d}", tensors)
        kept = bool(manifest.checkpoints) and manifest.checkpoints[-1].step == step
        manifest.latest = None if kept else self.writer.store("resume/actor", to_tensors(actor))
        self.writer.commit()

    def _saved(self, memory: Any) -> _Saved:
        statistics = self._moments, self._returns
        return _Saved(memory, *statistics, self.queue, np.array(self.block), self.snapshot)

    def _diverged(self, symptom: str) -> BadNumber:
        return BadNumber(
            f"The learner diverged: its {symptom} at step {self.history.steps:,}. Train again with "
            "a lower `learning_rate`, or check the scale of rewards and observations."
        )

    def _rescale(self) -> None:
        plan = self.plan
        progress = float(self._moments.count) / plan.horizon
        self.scales = scales_of(self._moments, self._returns, plan.spaces, plan.settings, progress)
