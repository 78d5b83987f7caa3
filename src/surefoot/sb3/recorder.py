"""`Recorder`: an SB3 callback that writes an ordinary run directory."""

import atexit
import math
import time
from pathlib import Path
from typing import Any, Self

import numpy as np
import stable_baselines3
from stable_baselines3.common.callbacks import BaseCallback

from surefoot.core.errors import SurefootError
from surefoot.core.options import parse
from surefoot.core.protocols import FailureRule
from surefoot.core.pytrees import is_finite
from surefoot.core.records import Origin
from surefoot.core.spaces import Spaces
from surefoot.data.episodes import Episode, History, episode_metrics
from surefoot.envs.task import EnvLike, Task
from surefoot.runs.manifest import Manifest
from surefoot.runs.ownership import check_free
from surefoot.runs.run import Run, RunLike
from surefoot.runs.trees import to_tensors
from surefoot.runs.writer import COMMIT_SECONDS, RunWriter
from surefoot.sb3.convert import DEFAULT_GAMMA, Snapshot, Statistics, read_design
from surefoot.sb3.rows import EpisodeQueue
from surefoot.sb3.settings import MOST_CHECKPOINTS, RecorderSettings
from surefoot.sb3.sources import WrapperSource, open_source
from surefoot.sb3.wrapper import Briefing
from surefoot.training.interrupts import deferred_interrupts

_BRIEFING_STEPS = 128  # of each environment, at least, between two copies of the model


class Recorder(BaseCallback):
    """Keeps the checkpoints and the raw transitions of `model.learn`, as a run.

    It changes nothing in the training. Passing it to a further `learn` continues the run. SB3
    tells no callback of an exception, so an interrupted run is finished when
    Python exits, or at once under `with Recorder(...)`.

    Args:
        out: The run's folder.
        failure: `"terminated"`, `"none"`, or a function. Known environments have theirs built in.
            With `ChooseStarts`, declare it there.
        env: Under `SubprocVecEnv`, what makes one of your own environments, so that its
            declarations can be read.
        overwrite: Replace the run in `out`.
        **settings: `checkpoints` or `checkpoint_every`.
    """

    def __init__(
        self,
        out: RunLike,
        *,
        failure: FailureRule | str | None = None,
        env: EnvLike | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.out, self._overwrite = Path(out).expanduser(), overwrite
        self._task = Task(env, failure)
        self._settings = parse(RecorderSettings, settings)
        check_free(self.out, overwrite)
        self._open = self._begun = False
        self._counted = 0  # of the model's own count of steps

    @property
    def run(self) -> Run:
        """The run as it was last committed."""
        return Run(self.out)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Keep the model as the last checkpoint and finish the run. `learn` does this itself."""
        if not self._open:
            return
        with deferred_interrupts(), self._writer as writer:
            self._open = False
            atexit.unregister(self.close)
            try:
                self._file(unfinished=True)
                if self._kept != (self._logged, self._updates):
                    self._keep_checkpoint()
                writer.manifest.status, writer.manifest.latest = "trained", None
                writer.commit()
            finally:
                self._counted = self.model.num_timesteps
                self._source.close()

    def _on_training_start(self) -> None:
        self.close()  # an earlier `learn` may have been interrupted
        model, normalize = self.model, self.model.get_vec_normalize_env()
        if self.locals.get("async_eval"):
            raise SurefootError("`async_eval` steps where no callback can see. Leave it out.")
        policy = model.policy
        keys = getattr(policy.observation_space, "spaces", ())
        self._design = read_design(vars(type(policy)), model.policy_kwargs, model.use_sde, keys)
        self._first, self._total = model.num_timesteps, model._total_timesteps
        self._interval = self._checkpoint_interval()
        obs = normalize.get_original_obs() if normalize else model._last_obs
        self._source = open_source(self.training_env, self._task, obs, fresh=not self._first)
        try:
            spaces = self._design.spaces(self._source.task.spaces)
            self._check_conversion(obs, spaces)
            self._writer = self._open_writer(spaces)
            self._source.read_like(self._writer.manifest.spaces, settled=self._begun)
        except BaseException:
            self._source.close()
            raise
        self._queue = EpisodeQueue(model.n_envs)
        self._histories = [History() for _ in range(model.n_envs)]
        self._logged = self._writer.run.rows
        self._kept = self._logged if self._begun else -1, self._updates
        self._due, self._briefed_at = self._first + self._interval, -math.inf
        self._open = self._begun = True
        atexit.register(self.close)
        self._commit()

    def _on_rollout_start(self) -> None:
        """The weights change only between rollouts, so this is where they are copied."""
        model, steps = self.model, self.model.num_timesteps
        if steps >= self._due and self._updates != self._kept[1]:
            self._due += ((steps - self._due) // self._interval + 1) * self._interval
            with deferred_interrupts():
                self._keep_checkpoint()
        if (
            isinstance(self._source, WrapperSource)
            and steps - self._briefed_at >= _BRIEFING_STEPS * model.n_envs
        ):
            self._briefed_at = steps
            agent, gamma = self._snapshot().agent(), self._writer.manifest.settings["gamma"]
            self._source.brief(
                Briefing(agent, gamma, steps / self._total, model.n_envs / self._total)
            )

    def _on_step(self) -> bool:
        if time.monotonic() > self._deadline:
            with deferred_interrupts():  # or the rows on their way to the log would be lost
                self._commit()
        return True

    def _on_training_end(self) -> None:
        self.close()

    @property
    def _updates(self) -> int:
        return self.model._n_updates

    def _checkpoint_interval(self) -> float:
        span, every = self._total - self._first, self._settings.checkpoint_every
        if every and span > every * MOST_CHECKPOINTS:
            raise SurefootError(
                f"One checkpoint every {every:,} of {span:,} steps is past the limit of "
                f"{MOST_CHECKPOINTS:,} checkpoints. Raise `checkpoint_every`."
            )
        return every or max(1, math.ceil(span / self._settings.checkpoints))

    def _open_writer(self, spaces: Spaces) -> RunWriter:
        model, task = self.model, self._source.task
        if self._begun:
            writer = RunWriter(self.out)
            manifest = writer.manifest
            now = task.record, spaces.read_like(manifest.spaces), spaces.action
            if now != (manifest.task, manifest.spaces, manifest.spaces.action):
                writer.close()
                raise SurefootError(f"{self.out} records another environment. Use a new Recorder.")
            writer.keep_delivered()
            manifest.status = "training"
        else:
            settings = {
                "algo": type(model).__name__.lower(),
                "gamma": float(getattr(model, "gamma", DEFAULT_GAMMA)),
                "seed": int(model.seed or 0),
                "n_envs": model.n_envs,
            }
            manifest = Manifest(
                source="sb3",
                versions={"stable_baselines3": stable_baselines3.__version__},
                task=task.record,
                variant=list(task.variant),
                spaces=spaces,
                settings=settings | task.settings,
            )
            writer = RunWriter(self.out, manifest, self._overwrite)
        writer.count("training", max(self._first - self._counted, 0))  # taken with no recorder
        writer.manifest.resets += int(task.checked.resets)
        if task.checked.steps:
            writer.count("check", task.checked.steps)
        for doubt in task.checked.doubts:
            writer.note(doubt)
        if isinstance(self._source, WrapperSource) and task.record.state_space == "none":
            writer.note(
                "The simulator's state cannot be set, so episodes started from its own resets. "
                "Give ChooseStarts a `state_space` to let it choose."
            )
        return writer

    def _snapshot(self, spaces: Spaces | None = None) -> Snapshot:
        tensors = {name: t.cpu().numpy() for name, t in self.model.policy.state_dict().items()}
        normalize, statistics = self.model.get_vec_normalize_env(), None
        if normalize and normalize.norm_obs:
            by_key: Any = rms if isinstance(rms := normalize.obs_rms, dict) else {None: rms}
            mean_and_variance = {key: (item.mean, item.var) for key, item in by_key.items()}
            statistics = Statistics(mean_and_variance, normalize.epsilon, float(normalize.clip_obs))
        return Snapshot(self._design, tensors, statistics, spaces or self._source.spaces)

    def _check_conversion(self, obs: Any, spaces: Spaces) -> None:
        """Layers that were swapped after the policy was built show in no setting."""
        normalize = self.model.get_vec_normalize_env()
        spaces = spaces.centred_at(spaces.centre + spaces.flatten(obs)[0][0])
        ours = self._snapshot(spaces).actor()(spaces.flatten(obs)[0])
        seen = normalize.normalize_obs(obs) if normalize else obs
        theirs = spaces.from_env(self.model.policy.predict(seen, deterministic=True)[0])
        # Discrete actions are left out: an untrained policy's may tie.
        if not spaces.discrete and not np.allclose(ours, theirs, rtol=1e-5, atol=1e-4):
            raise SurefootError(
                "This policy cannot be converted exactly: it does not act as its `policy_kwargs` "
                "and weights say. Choose its layers through `policy_kwargs` alone."
            )

    def _file(self, unfinished: bool) -> None:
        for index, rows in enumerate(self._source.drain()):
            opens = np.isin(rows.origin, (Origin.OWN, Origin.CHOSEN))
            self._writer.count("training", len(rows.obs), resets=opens.sum())
            self._histories[index].add(rows)
            self._queue.add(index, rows)
        self._writer.manifest.spaces = self._source.spaces  # the first rows may have centred them
        if (ready := self._queue.release(unfinished)) is not None:
            self._writer.append(ready)
            self._logged += len(ready.obs)

    def _keep_checkpoint(self) -> None:
        self._file(unfinished=True)
        ended: list[Episode] = []
        for history in self._histories:  # only an episode that is still running is needed again
            ended += [episode for episode in history.episodes if episode.ended]
            history.episodes[:] = [e for e in history.episodes[-1:] if not e.ended]

        metrics = episode_metrics(ended, self._source.task.record.failure != "none")
        metrics["num_timesteps"] = float(self.model.num_timesteps)
        self._writer.add_checkpoint(self._logged, self._snapshot().actor(), metrics)
        self._kept = self._logged, self._updates

    def _commit(self) -> None:
        self._file(unfinished=False)
        if is_finite(actor := self._snapshot().actor()):
            self._writer.manifest.latest = self._writer.store("resume/actor", to_tensors(actor))
        self._writer.commit()
        self._deadline = time.monotonic() + COMMIT_SECONDS
