"""Commands that a user can paste to go on with a run."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from surefoot.core.conditions import NOISES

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

    def train(self, like: Mapping[str, Any] | None = None, **changes: Any) -> str:
        """A new run with this one's task and budget, and its perturbations or those of `like`."""
        manifest, like = self.run.manifest, like or asdict(self.run.trained_with)
        options = {"steps": manifest.settings.get("steps") or self.run.steps}
        spec = gym.registry.get(manifest.task.name)
        if not spec or spec.max_episode_steps != manifest.task.episode_cap:
            options["episode_cap"] = manifest.task.episode_cap
        return self.on_env("train", **options | conditions(like) | changes)

    def train_under(self, spec: str, noise_units: str = "") -> str:
        """A new run with one more perturbation. Sensor noises in other units give way to it."""
        trained = self.run.trained_with
        units = noise_units if spec.startswith(NOISES) else trained.noise_units
        replaced = spec.partition(":")[0], *NOISES * (units != trained.noise_units)
        kept = [each for each in trained.perturb if not each.startswith(replaced)]
        return self.train({"perturb": [*kept, spec], "noise_units": units})

    def resume(self, **options: Any) -> str:
        """Going on with this run."""
        task = self.run.manifest.task
        rule = {"failure": "none"} if task.failure == "none" else {}  # it may have one built in
        return self.on_env("train", **rule, **options, out=self.folder, resume=True)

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


def conditions(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The options that give some episodes' perturbations again."""
    specs, units = list(entry["perturb"]), entry["noise_units"]
    noisy = units != "raw" and any(spec.startswith(NOISES) for spec in specs)
    return {"perturb": specs} | ({"noise_units": units} if noisy else {})


def _python(value: object) -> str:
    return "env" if value is None else repr(value)


def _word(value: object) -> str:
    """A folder's name must not pass for a flag."""
    return f"./{value}" if isinstance(value, str) and value.startswith("-") else str(value)
