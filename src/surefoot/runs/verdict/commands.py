"""Commands that a user can paste to go on with a run."""

import re
import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import gymnasium as gym

if TYPE_CHECKING:
    from surefoot.runs.run import Run

_LONGER = 3


@dataclass(frozen=True)
class Commands:
    """Shell commands, or Python calls where the environment has no name that a shell could give."""

    run: "Run"
    folder: str

    def on_run(self, verb: str, **options: Any) -> str:
        """A command that takes the run's folder."""
        task = self.run.manifest.task
        if not task.registered and verb != "export":
            options["env"] = self._env
        return self._spell(verb, self.folder, options)

    def on_env(self, verb: str, **options: Any) -> str:
        """A command that takes the run's environment."""
        rule = {"failure": "terminated"} if self.run.manifest.task.failure == "terminated" else {}
        return self._spell(verb, self._env, rule | options)

    def train(self, **changes: Any) -> str:
        """A new run with this one's task, perturbations and budget."""
        manifest, trained = self.run.manifest, self.run.trained_with
        options = {"steps": manifest.settings.get("steps") or self.run.steps}
        spec = gym.registry.get(manifest.task.name)
        if not spec or spec.max_episode_steps != manifest.task.episode_cap:
            options["episode_cap"] = manifest.task.episode_cap
        options["perturb"] = list(trained.perturb)
        if trained.noise_units != "raw":
            options["noise_units"] = trained.noise_units
        return self.on_env("train", **options | changes)

    def resume(self, **options: Any) -> str:
        """Going on with this run."""
        return self.on_env("train", **options, out=self.folder, resume=True)

    def train_longer(self) -> str:
        """This run with more steps, or a new one where it holds no learner."""
        manifest = self.run.manifest
        train = self.resume if manifest.resume else self.train
        return train(steps=_LONGER * (manifest.settings.get("steps") or self.run.steps))

    @property
    def _env(self) -> str | None:
        """The environment's id or its `module:factory`. One that was an object has neither."""
        task = self.run.manifest.task
        return (
            task.name if task.registered or re.fullmatch(r"[\w./-]+:[\w./-]+", task.name) else None
        )

    def _spell(self, verb: str, first: str | None, options: dict[str, Any]) -> str:
        options = {name: value for name, value in options.items() if value != []}
        if self._env is None:
            given = [f"{name}={_python(value)}" for name, value in options.items()]
            verb = "build_ensemble" if verb == "ensemble" else verb
            return f"surefoot.{verb}({', '.join([_python(first), *given])})"
        words = ["surefoot", verb, _word(first)]
        for name, value in options.items():
            values = [] if value is True else value if isinstance(value, list) else [value]
            words += ["--" + name.replace("_", "-"), *map(_word, values)]
        return shlex.join(words)


def _python(value: object) -> str:
    return "env" if value is None else repr(value)


def _word(value: object) -> str:
    """A folder's name must not pass for a flag."""
    return f"./{value}" if isinstance(value, str) and value.startswith("-") else str(value)
